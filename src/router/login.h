/*
 * login.h
 *	  Finding out whether a shard lets the current role log in.
 */
#ifndef ERRAND_ROUTER_LOGIN_H
#define ERRAND_ROUTER_LOGIN_H

/*
 * Logs in as PL/Proxy would, and out again.  Returns 0 if that works, 28P01 or
 * 28000 if it will fail until something is set right, and otherwise 08001.
 */
extern int login_try(const char *shard);

#endif /* ERRAND_ROUTER_LOGIN_H */
