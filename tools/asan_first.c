/*
 * Preloaded, after AddressSanitizer, into the server of "make test-sanitize".
 *
 * A preloaded sanitizer starts at the process's first malloc().  In Debian's
 * server that is in a library's constructor, under a locale lock which the
 * start-up then corrupts, so that the server hangs.  Linked with -z initfirst,
 * this starts it before any other constructor runs.
 */
extern void __asan_init(void);

__attribute__((constructor)) static void
start_sanitizer(void)
{
	__asan_init();
}
