/*
 * outages.h
 *	  Telling a shard that is out of reach from one that refuses.
 */
#ifndef ERRAND_OUTAGES_H
#define ERRAND_OUTAGES_H

/*
 * Rewords an error of PL/Proxy's if it is about the connection, and returns
 * whether it is an outage.  What a statement raised on the shard is left alone.
 */
extern bool outage_explain(ErrorData *error, const char *shard);

/* These raise an outage. */
extern void outage_timed_out(const char *shard, int timeout);
extern void outage_skipped(const char *shard);

#endif /* ERRAND_OUTAGES_H */
