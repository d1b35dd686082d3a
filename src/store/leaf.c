/*
 * leaf.c
 *	  Adding a run of entries to one leaf of a B-tree.
 *
 * The entries of a batch mostly belong side by side, but index_insert() would
 * descend the tree for each.  This descends once, with the B-tree's own search
 * and locks, and logs each entry with the B-tree's own WAL record.
 *
 * It does only the plain case: an entry that fits, and that sorts strictly
 * between its neighbours and below the page's high key.  Anything else ends
 * the run and is left to index_insert(), so splits, posting lists, the removal
 * of dead entries and unique violations all remain the server's work.
 */
#include "postgres.h"

#include "access/nbtree.h"
#include "access/nbtxlog.h"
#include "access/xloginsert.h"
#include "compat.h"
#include "storage/bufmgr.h"
#include "storage/predicate.h"
#include "store/leaf.h"

#if KNOWN_BTREE

/* Well within what a B-tree allows. */
#define MAX_ENTRY_SIZE (BLCKSZ / 8)

/* Without the row's address, a key is equal to all its duplicates. */
static void
set_key(BTScanInsert key, Relation index, IndexTuple entry,
		IndexUniqueCheck check)
{
	Datum values[INDEX_MAX_KEYS];
	bool nulls[INDEX_MAX_KEYS];

	index_deform_tuple(entry, RelationGetDescr(index), values, nulls);
	for (int i = 0; i < key->keysz; i++)
		key->scankeys[i].sk_argument = values[i];
	key->scantid = check == UNIQUE_CHECK_NO ? &entry->t_tid : NULL;
}

/* Where the key goes, if that is plain; those before "from" are less. */
static OffsetNumber
find_place(Relation index, BTScanInsert key, Page page, OffsetNumber from)
{
	OffsetNumber last = PageGetMaxOffsetNumber(page);

	/* A key equal to the high key may have duplicates on the next page. */
	if (!P_RIGHTMOST(BTPageGetOpaque(page)) &&
		_bt_compare(index, key, page, P_HIKEY) >= 0)
		return InvalidOffsetNumber;
	for (OffsetNumber place = from; place <= last; place++)
	{
		int32 order = _bt_compare(index, key, page, place);

		if (order <= 0)
			return order < 0 ? place : InvalidOffsetNumber;
	}
	return OffsetNumberNext(last);
}

static void
add_entry(Relation index, Buffer buffer, IndexTuple entry, OffsetNumber place)
{
	Page page = BufferGetPage(buffer);
	Size size = IndexTupleSize(entry);

	START_CRIT_SECTION();
	if (PageAddItem(page, (Item) entry, size, place, false, false) != place)
		elog(PANIC, "could not add an entry to block %u of index \"%s\"",
			 BufferGetBlockNumber(buffer), RelationGetRelationName(index));
	MarkBufferDirty(buffer);
	if (RelationNeedsWAL(index))
	{
		xl_btree_insert record = {.offnum = place};
		XLogRecPtr lsn;

		XLogBeginInsert();
		XLogRegisterData((char *) &record, SizeOfBtreeInsert);
		XLogRegisterBuffer(0, buffer, REGBUF_STANDARD);
		XLogRegisterBufData(0, (char *) entry, (int) size);
		lsn = XLogInsert(RM_BTREE_ID, XLOG_BTREE_INSERT_LEAF);
		PageSetLSN(page, lsn);
	}
	END_CRIT_SECTION();
}

static bool
fits(Page page, IndexTuple entry)
{
	return IndexTupleSize(entry) <= Min(PageGetFreeSpace(page), MAX_ENTRY_SIZE);
}

/* No entry may have a NULL. */
int
leaf_add_run(Relation index, Relation table, IndexTuple *entries, int count,
			 IndexUniqueCheck check)
{
	BTScanInsert key = _bt_mkscankey(index, entries[0]);
	BTInsertStateData search = {.itup_key = key};
	OffsetNumber place;
	Page page;
	int added = 0;

	set_key(key, index, entries[0], check);
	_bt_freestack(search_leaf_to_write(index, table, key, &search.buf));
	CheckForSerializableConflictIn(index, NULL,
								   BufferGetBlockNumber(search.buf));
	page = BufferGetPage(search.buf);
	place = _bt_binsrch_insert(index, &search);

	while (fits(page, entries[added]))
	{
		place = find_place(index, key, page, place);
		if (place == InvalidOffsetNumber)
			break;
		add_entry(index, search.buf, entries[added++], place);
		if (added == count)
			break;

		/* A lesser key may belong on a page to the left. */
		set_key(key, index, entries[added], check);
		if (_bt_compare(index, key, page, place++) <= 0)
			break;
	}
	_bt_relbuf(index, search.buf);
	pfree(key);
	return added;
}

#else

int
leaf_add_run(Relation index, Relation table, IndexTuple *entries, int count,
			 IndexUniqueCheck check)
{
	return 0;
}

#endif /* KNOWN_BTREE */
