/*
 * token.h
 *	  Bearer tokens, of which only hashes are stored.  No access is checked.
 */
#ifndef ERRAND_TOKEN_H
#define ERRAND_TOKEN_H

#define TOKEN_PREFIX "errand_"
#define TOKEN_RANDOM_BYTES 24
#define TOKEN_LENGTH \
	(sizeof(TOKEN_PREFIX) - 1 + 2 * (size_t) TOKEN_RANDOM_BYTES)

/* Returns the new token, or NULL if the name is taken. */
extern char *token_create(const char *name, Oid role);
extern bool token_drop(const char *name);

/* Its role and name as of the active snapshot, or InvalidOid. */
extern Oid token_find(const char *token, char **name);

/*
 * Whether a token that this process has found may have been dropped since the
 * last call.  The news arrives when a transaction starts.
 */
extern bool token_may_have_ended(void);

#endif /* ERRAND_TOKEN_H */
