/*
 * shard_map.h
 *	  This shard's copy of the layout: which shard has each queue and job.
 */
#ifndef ERRAND_SHARD_MAP_H
#define ERRAND_SHARD_MAP_H

#include "nodes/pg_list.h"

/* An id's bits above these are its node number. */
#define NODE_SHIFT 45

typedef struct Shard
{
	const char *name;
	const char *url; /* NULL if none is set */
	int node;		 /* the first of its numbers */
} Shard;

typedef struct Layout
{
	int64 version; /* rises with every change, a move's start and end too */
	int nshards;
	Shard *shards;
	const Shard *self;	/* NULL once it has been removed */
	const char *secret; /* known to the shards alone; "" before any has a URL */

	/* Whether a queue is moving, and whether a target has yet to hold one. */
	bool has_move;
	bool has_new_move;
} Layout;

/*
 * NULL if this is no shard.  It needs an active snapshot, reads only after a
 * change, and its result lasts until the transaction ends.
 */
extern const Layout *layout_get(void);

/* The same, with any change since the transaction last took a new lock. */
extern const Layout *layout_get_latest(void);

/* For a queue that is moving, this is the target. */
extern const Shard *layout_shard_of_queue(const Layout *layout,
										  const char *queue, bool *moving);

/*
 * The Shards that may have the job, which are none if its node is not known.
 * Sets "moving" if a queue is leaving one of them.
 */
extern List *layout_shards_of_id(const Layout *layout, int64 id, bool *moving);

/*
 * The name of the shard to which a new job of this queue belongs, or NULL if it
 * belongs here.  "origin", if not NULL, is a queue here that the job comes
 * from. If both are moving, the job can still go with them.
 */
extern const char *layout_rightful_shard(const char *queue, const char *origin);

/*
 * Raises EQ002 if the latest layout has such a shard.  Call it after writing
 * the queue's row.  A move changes the layout and then looks for such rows, so
 * at least one of the two sees the other.
 */
extern void layout_require_queue(const char *queue, const char *origin);

/* The choice of an unplaced queue's shard.  Set "queue", and zero the rest. */
typedef struct ShardDraw
{
	const char *queue;
	const char *winner;
	const char *hash;
} ShardDraw;

/* Enters a shard, and returns whether it is the winner so far. */
extern bool layout_draw(ShardDraw *draw, const char *shard);

/* Rises when the layout may have changed.  It needs no transaction. */
extern uint64 layout_changes(void);

/* For whoever writes the table: has every process read it again. */
extern void layout_announce(void);

#endif /* ERRAND_SHARD_MAP_H */
