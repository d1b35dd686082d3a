/*
 * scan.c
 *	  Walking one queue's part of an index, past the spent ranges.
 *
 * Each entry is judged on the newest state of its row, whatever the caller's
 * snapshot.  A row is gone only if no rollback can bring it back, so one that
 * this transaction deleted is not.  The stretches of gone entries met on the
 * way are offered as new spent ranges.  So is the longest that one open
 * transaction holds, or a bulk enqueue or claim would slow every other.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/multixact.h"
#include "access/relscan.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "compat.h"
#include "storage/bufmgr.h"
#include "storage/procarray.h"
#include "store/scan.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"

/* Stepping over this many entries costs about as much as a seek. */
#define MAX_STEPS 32

/* A shorter run is not worth asking after its transaction for. */
#define MIN_HELD_RUN 256

#define NUM_KEYS 4

static bool
has_minor(const QueueScan *scan)
{
	return IndexRelationGetNumberOfAttributes(scan->index->indexRelation) == 3;
}

/* A hint can outlast the wraparound of its xid. */
static bool
is_still_held(const HeldRange *held)
{
	return ReadNextFullTransactionId().value - held->horizon.value <
			   (1 << 30) &&
		   TransactionIdIsInProgress(held->xid);
}

void
scan_begin(QueueScan *scan, Store *store, IndexId id, const char *queue,
		   Position from)
{
	Relation index = store_index(store, id);

	scan->to = POSITION_MAX;
	scan->budget = PG_INT64_MAX;
	scan->snapshot = NULL;
	scan->only_free = false;
	scan->window = 0;
	scan->in_doubt = false;
	scan->position = POSITION_MIN;
	scan->run = (HeldRange){0};
	scan->table = store_table(store, index_definitions[id].table);
	scan->queue = CStringGetTextDatum(queue);
	scan->next_known = 0;
	scan->steps = 0;
	scan->stretch = (Range){from, from, 0};
	scan->must_seek = true;
	scan->finished = false;
	scan->buffer = InvalidBuffer;

	scan->index = begin_index_scan(scan->table, index, SnapshotAny, NUM_KEYS);
	scan->index->xs_want_itup = true;

	/* Or the B-tree would walk them unseen, and they could not be spent. */
	scan->index->ignore_killed_tuples = false;

	survey_begin(&scan->survey, id, queue, RelationFileNumber(scan->table));
	if (TransactionIdIsValid(scan->survey.held.xid) &&
		!is_still_held(&scan->survey.held))
		scan->survey.held = (HeldRange){0};
	scan->skip = scan->survey.held;
}

/* Times are compared as the integers that they are. */
static void
set_lower_bound(QueueScan *scan, ScanKey key, Position from)
{
	if (has_minor(scan))
	{
		ScanKeyEntryInitialize(
			&scan->row_keys[0], SK_ROW_MEMBER, 2, BTGreaterEqualStrategyNumber,
			InvalidOid, InvalidOid, F_BTINT8CMP, Int64GetDatum(from.major));
		ScanKeyEntryInitialize(&scan->row_keys[1], SK_ROW_MEMBER | SK_ROW_END,
							   3, BTGreaterEqualStrategyNumber, InvalidOid,
							   InvalidOid, F_BTINT8CMP,
							   Int64GetDatum(from.minor));
		*key = (ScanKeyData){.sk_flags = SK_ROW_HEADER,
							 .sk_attno = 2,
							 .sk_strategy = BTGreaterEqualStrategyNumber,
							 .sk_argument = PointerGetDatum(scan->row_keys)};
	}
	else if (from.minor > 0)
		ScanKeyInit(key, 2, BTGreaterStrategyNumber, F_INT8GT,
					Int64GetDatum(from.major));
	else
		ScanKeyInit(key, 2, BTGreaterEqualStrategyNumber, F_INT8GE,
					Int64GetDatum(from.major));
}

/*
 * A B-tree tests and copies every match on a page before it returns the first.
 * A window ends the matches early.
 */
static void
seek(QueueScan *scan, Position from, int64 window)
{
	ScanKeyData keys[NUM_KEYS];

	ScanKeyInit(&keys[0], 1, BTEqualStrategyNumber, F_TEXTEQ, scan->queue);
	if (window > 0 && from.minor >= 0 && from.minor < PG_INT64_MAX - window)
	{
		scan->window_end = (Position){from.major, from.minor + window};
		ScanKeyInit(&keys[1], 2, BTEqualStrategyNumber, F_INT8EQ,
					Int64GetDatum(from.major));
		ScanKeyInit(&keys[2], 3, BTGreaterEqualStrategyNumber, F_INT8GE,
					Int64GetDatum(from.minor));
		ScanKeyInit(&keys[3], 3, BTLessStrategyNumber, F_INT8LT,
					Int64GetDatum(scan->window_end.minor));
	}
	else
	{
		/* The number of keys is fixed, and the B-tree drops repeated ones. */
		scan->window_end = POSITION_MAX;
		keys[2] = keys[1] = keys[0];
		set_lower_bound(scan, &keys[3], from);
	}
	index_rescan(scan->index, keys, NUM_KEYS, NULL, 0);
	scan->must_seek = false;
}

static ItemPointer
next_entry(QueueScan *scan)
{
	ItemPointer tid = index_getnext_tid(scan->index, ForwardScanDirection);

	if (tid || !position_before(scan->window_end, POSITION_MAX))
		return tid;
	seek(scan, scan->window_end, 0);
	return index_getnext_tid(scan->index, ForwardScanDirection);
}

static Position
entry_position(const QueueScan *scan)
{
	IndexTuple tuple = scan->index->xs_itup;
	TupleDesc desc = scan->index->xs_itupdesc;
	Position position = {0, 0};
	bool isnull;

	position.major = DatumGetInt64(index_getattr(tuple, 2, desc, &isnull));
	if (has_minor(scan))
		position.minor = DatumGetInt64(index_getattr(tuple, 3, desc, &isnull));
	return position;
}

static void
begin_stretch(QueueScan *scan, Position from)
{
	survey_add(&scan->survey, scan->stretch);
	scan->stretch = (Range){from, from, 0};
}

/*
 * The scan has got to this position: move the stretch past the known ranges
 * that begin by then.  Returns the last of those.
 */
static const Range *
pass_known_ranges(QueueScan *scan, Position position)
{
	const RangeSet *known = &scan->survey.known;
	const Range *passed = NULL;

	for (; scan->next_known < known->count; scan->next_known++)
	{
		const Range *range = &known->ranges[scan->next_known];

		if (position_before(position, range->from))
			break;
		if (!position_before(scan->stretch.from, range->to))
			continue;
		scan->stretch.to = range->from;
		begin_stretch(scan, range->to);
		scan->steps = 0;
		passed = range;
	}
	return passed;
}

static void
found_version(QueueScan *scan, Verdict verdict, TransactionId holder)
{
	scan->verdict = verdict;
	scan->holder = holder;
	scan->visible = scan->snapshot == NULL ||
					HeapTupleSatisfiesVisibility(&scan->tuple, scan->snapshot,
												 scan->buffer);
}

/* An open transaction that has locked the live row: another, if possible. */
static TransactionId
locker_of(HeapTupleHeader header)
{
	TransactionId xmax = HeapTupleHeaderGetRawXmax(header);
	TransactionId locker = InvalidTransactionId;
	MultiXactMember *members;
	int count;

	if ((header->t_infomask & HEAP_XMAX_INVALID) ||
		HEAP_LOCKED_UPGRADED(header->t_infomask))
		return InvalidTransactionId;
	if (!(header->t_infomask & HEAP_XMAX_IS_MULTI))
		return TransactionIdIsInProgress(xmax) ? xmax : InvalidTransactionId;

	count = GetMultiXactIdMembers(xmax, &members, false,
								  HEAP_XMAX_IS_LOCKED_ONLY(header->t_infomask));
	for (int i = 0; i < count; i++)
		if (!TransactionIdIsCurrentTransactionId(members[i].xid) &&
			TransactionIdIsInProgress(members[i].xid))
			locker = members[i].xid;
	if (count > 0)
		pfree(members);
	return locker;
}

/* Returns false if the entry's row is gone.  The buffer is share-locked. */
static bool
judge_chain(QueueScan *scan, ItemPointerData tid)
{
	HeapTupleData version;
	bool all_dead = false;
	bool found = false;
	bool removable = true;

	for (bool first = true;
		 heap_hot_search_buffer(&tid, scan->table, scan->buffer, SnapshotAny,
								&version, &all_dead, first);
		 first = false)
	{
		HeapTupleHeader header = version.t_data;
		TransactionId xid;
		HTSV_Result state =
			HeapTupleSatisfiesVacuumHorizon(&version, scan->buffer, &xid);

		if (state == HEAPTUPLE_RECENTLY_DEAD)
			removable = removable && GlobalVisTestIsRemovableXid(
										 GlobalVisTestFor(scan->table), xid);
		if (state == HEAPTUPLE_DEAD || state == HEAPTUPLE_RECENTLY_DEAD)
			continue;

		found = true;
		scan->tuple = version;
		if (state == HEAPTUPLE_LIVE)
			found_version(scan, ROW_LIVE, locker_of(header));
		else if (state == HEAPTUPLE_INSERT_IN_PROGRESS)
		{
			xid = HeapTupleHeaderGetRawXmin(header);
			found_version(scan,
						  TransactionIdIsCurrentTransactionId(xid)
							  ? ROW_LIVE
							  : ROW_ARRIVING,
						  xid);
		}
		else
		{
			xid = HeapTupleHeaderGetUpdateXid(header);
			found_version(scan,
						  TransactionIdIsCurrentTransactionId(xid)
							  ? ROW_TAKEN
							  : ROW_LEAVING,
						  xid);
		}

		/* Only our own update can have a later version that is for us. */
		if (scan->verdict != ROW_TAKEN)
			break;
	}

	/*
	 * Lets the B-tree reuse the entry's space without waiting for vacuum.
	 * Killing an entry again is slow, so that is left to the surveyor.
	 */
	scan->index->kill_prior_tuple = !found && removable &&
									scan->survey.token != 0 &&
									!scan->index->xactStartedInRecovery;
	return found;
}

static bool
judge(QueueScan *scan, ItemPointer tid)
{
	bool found;

	scan->buffer = ReleaseAndReadBuffer(scan->buffer, scan->table,
										ItemPointerGetBlockNumber(tid));
	LockBuffer(scan->buffer, BUFFER_LOCK_SHARE);
	found = judge_chain(scan, *tid);
	LockBuffer(scan->buffer, BUFFER_LOCK_UNLOCK);
	return found;
}

static bool
finish(QueueScan *scan, Position resume)
{
	scan->resume = resume;
	scan->finished = true;
	return false;
}

/*
 * Entries can share a position, so a stretch takes in a gone entry only when
 * the scan has moved beyond that position without meeting a row there.
 */
static void
reach(QueueScan *scan, Position position)
{
	if (position_before(position, scan->stretch.to))
		scan->stretch.to = position;
}

static void
keep_run_if_longest(QueueScan *scan)
{
	if (scan->run.range.dead >= MIN_HELD_RUN &&
		scan->run.range.dead >= scan->survey.held.range.dead)
	{
		scan->survey.held = scan->run;
		scan->survey.held.horizon = ReadNextFullTransactionId();
	}
}

/* Follows runs of entries that one xid is writing.  Others end a run. */
static void
follow_run(QueueScan *scan)
{
	HeldRange *run = &scan->run;
	bool taken = scan->verdict == ROW_TAKEN;

	if (scan->verdict != ROW_LIVE && run->xid == scan->holder &&
		run->taken == taken)
	{
		run->range.to = scan->position;
		run->range.dead++;
		return;
	}
	keep_run_if_longest(scan);
	*run = (HeldRange){.range = {scan->stretch.from, scan->stretch.from, 0},
					   .taken = taken};
	if (scan->verdict != ROW_LIVE)
		run->xid = scan->holder;
}

/* Seeks past the held range, if the position is in it and it is not for us. */
static bool
skip_held_range(QueueScan *scan, Position position)
{
	const HeldRange *held = &scan->skip;
	bool own;

	if (!TransactionIdIsValid(held->xid) ||
		position_before(position, held->range.from) ||
		!position_before(position, held->range.to))
		return false;
	own = TransactionIdIsCurrentTransactionId(held->xid);
	if (own ? !held->taken : !scan->only_free)
		return false;

	scan->in_doubt |= !own;
	scan->run = *held;
	reach(scan, position);
	begin_stretch(scan, held->range.to);
	scan->must_seek = true;
	return true;
}

/* Whether the row could be written without waiting. */
bool
scan_is_free(const QueueScan *scan)
{
	return scan->verdict == ROW_LIVE &&
		   (!TransactionIdIsValid(scan->holder) ||
			TransactionIdIsCurrentTransactionId(scan->holder));
}

bool
scan_next(QueueScan *scan)
{
	while (!scan->finished)
	{
		const Range *passed;
		ItemPointer tid;
		Position position;

		CHECK_FOR_INTERRUPTS();
		if (scan->must_seek)
		{
			pass_known_ranges(scan, scan->stretch.from);
			scan->floor = scan->stretch.from;
			seek(scan, scan->floor, scan->window);
		}

		tid = next_entry(scan);
		position = tid ? entry_position(scan) : POSITION_MAX;
		passed = pass_known_ranges(scan, position);
		if (passed)
			scan->floor = passed->to;

		if (tid && position_before(position, scan->floor))
		{
			scan->must_seek = (passed && passed->dead > MAX_STEPS) ||
							  ++scan->steps > MAX_STEPS;
			continue;
		}
		if (!position_before(position, scan->to) ||
			(scan->budget-- <= 0 && position_before(scan->position, position)))
		{
			reach(scan, position);
			return finish(scan, position);
		}

		if (skip_held_range(scan, position))
			continue;

		scan->position = position;
		if (judge(scan, tid))
		{
			follow_run(scan);
			reach(scan, position);
			begin_stretch(scan, position_after(position));
			if (scan->verdict == ROW_TAKEN)
				continue;
			if (!scan->only_free || scan_is_free(scan))
				return true;
			scan->in_doubt = true;
		}
		else if (!position_before(position, scan->stretch.from))
		{
			scan->stretch.to = position_after(position);
			scan->stretch.dead++;
		}
	}
	return false;
}

/* Our pin keeps the tuple in place, and its data never changes. */
void
scan_row(QueueScan *scan, Row *row)
{
	row_from_tuple(row, scan->table, &scan->tuple);
}

void
scan_end(QueueScan *scan)
{
	survey_add(&scan->survey, scan->stretch);
	keep_run_if_longest(scan);
	survey_end(&scan->survey);
	if (BufferIsValid(scan->buffer))
		ReleaseBuffer(scan->buffer);
	index_endscan(scan->index);
}

/*
 * Returns the Rows that lie in a spent range: none, unless there is a fault.
 * A row that the active snapshot sees was cut out before we read the ranges.
 */
List *
scan_hidden_rows(Store *store, IndexId index, const char *queue)
{
	List *rows = NIL;
	RangeSet spent;
	QueueScan scan;

	scan_begin(&scan, store, index, queue, POSITION_MIN);
	spent = scan.survey.known;
	scan_end(&scan);

	for (int i = 0; i < spent.count; i++)
	{
		scan_begin(&scan, store, index, queue, spent.ranges[i].from);
		survey_end(&scan.survey);
		scan.survey.token = 0;
		scan.survey.known.count = 0;
		scan.to = spent.ranges[i].to;
		scan.snapshot = GetActiveSnapshot();
		while (scan_next(&scan))
		{
			if (scan.verdict != ROW_LIVE || !scan.visible)
				continue;
			rows = lappend(rows, palloc(sizeof(Row)));
			scan_row(&scan, llast(rows));
		}
		scan_end(&scan);
	}
	return rows;
}
