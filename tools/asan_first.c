/*
 * Preloaded, after AddressSanitizer, into the server of "make test-sanitize".
 *
 * A preloaded sanitizer starts at the process's first malloc().  In Debian's
 * server that is inside p11-kit's call of newlocale(), whose lock the start-up
 * then corrupts, so that the server hangs.  Start it before the lock is taken.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <locale.h>

extern void __asan_init(void);

locale_t
newlocale(int mask, const char *name, locale_t base)
{
	locale_t (*next)(int, const char *, locale_t);

	__asan_init();
	next = dlsym(RTLD_NEXT, "newlocale");
	return next(mask, name, base);
}
