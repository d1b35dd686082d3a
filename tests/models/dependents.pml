/*
 * A dependent is released only when its prerequisites have completed, dies only
 * when one has failed, and does not go on waiting after either.
 *
 * It stands for waits.c, dependents.c and outcomes.c in policy/workflows/, with
 * queue/prerequisites.c, followups_may_mark(), and FOLLOW_TELL and FOLLOW_MARK in
 * queue/followup_actions.c.  One transaction enqueues a job after two others.
 * Two more complete or fail those, in a queue that may keep no row for them.
 * Each commits or rolls back.  To the others, a prepared one is simply open.
 *
 * Left out: retries, on_failure => 'run', signals, children, cycles, the limits on
 * batches, forgetting edges, and the short cuts of ending_of() for endings that
 * cannot change.  A job's versions are in one table, not three.
 */
#define TABLES 6
#define ROWS 5
#include "rows.h"

/* Tables 1 and 2 hold the prerequisites.  Their numbers are also their ranks. */
#define DEPENDENT 0
#define EDGES 3 /* one row stands for both */
#define OUTCOMES 4
#define MARKS 5 /* each FOLLOW_MARK's prerequisite, or BOTH */
#define BOTH 3

/* A prerequisite's value is its ending, and perhaps the mark. */
#define NOT_ENDED 1
#define WELL 2
#define BADLY 3
#define HAS_DEPENDENTS 4
#define ENDING(value) ((value) & 3)
#define OUTCOME(p, ending) (4 * p + ending)

/* The dependent's value is its awaited_rank, or one of these. */
#define RELEASED 3
#define DEAD 4

/* Nobody reads a FOLLOW_TELL before its commit, so these are sets of prerequisites. */
byte committed_tells;
#define dependent_tell_later(p) tells = tells | p

byte mark_counter;
byte truth[3] = NOT_ENDED; /* how each prerequisite has ended, for the properties */
byte open = 3;
bool released_too_soon, died_for_nothing;

#define LOCALS Scan scan; byte seen, at, ending, awaited, edge, tells; bool writer, vanishes, taken, held

/* The newest committed version, or our own. */
#define IS_VISIBLE(t, r) (VERDICT(t, r) == LIVE || VERDICT(t, r) == LEAVING)
inline job_find(job) {
	yield();
	d_step {
		for (i : 0 .. table[job].count - 1) { if :: IS_VISIBLE(job, i) -> seen = ROW(job, i).value; at = i :: else fi }
		skip
	}
}

inline forget_sighting() { d_step { seen = 0; at = 0; writer = false; vanishes = false; taken = false } }

/* Sets seen, which is 0 if the job has no row, and at, writer and vanishes. */
inline job_sight(job) {
	forget_sighting(); vanishes = true;
	scan_begin(scan, job);
	do
	:: scan_next(scan, job);
		if
		:: scan.verdict == NONE -> vanishes = vanishes && writer; break
		:: scan.verdict == LIVE -> seen = scan.value; at = AT(scan); vanishes = false; break
		:: else -> writer = true; vanishes = vanishes && scan.verdict != ARRIVING
		fi
	od;
	scan_end(scan);
	if :: seen == 0 -> job_find(job) :: else fi
}

/* Sets ending, and writer if that is in doubt.  With no row and no outcome, it failed. */
inline ending_of(p) {
	job_sight(p);
	d_step {
		ending = (seen -> ENDING(seen) : BADLY);
		for (i : 0 .. table[OUTCOMES].count - 1) {
			if :: !seen && IS_VISIBLE(OUTCOMES, i) && ROW(OUTCOMES, i).value == OUTCOME(p, WELL) -> ending = WELL :: else fi
		}
		skip
	}
}

inline look_at(p) {
	ending = 0;
	ending_of(p);
#ifndef WITHOUT_SECOND_LOOK
	if :: writer -> dependent_tell_later(p) :: else fi;
#endif
	forget_sighting()
}

#ifdef WITHOUT_WALKING_ON
#define NEXT_RANK RELEASED
#else
#define NEXT_RANK (awaited + 1)
#endif

/* review_prerequisites() and walk_on(), and then the write.  "changed" may be 0. */
inline wait_review(changed) {
	if
	:: changed != 0 && changed != awaited ->
		look_at(changed);
		awaited = (ending == BADLY -> DEAD : (ending == NOT_ENDED && changed < awaited -> changed : awaited))
	:: else
	fi;
	do
	:: awaited < RELEASED ->
		look_at(awaited);
		if :: ending == NOT_ENDED -> break :: else -> awaited = (ending == WELL -> NEXT_RANK : DEAD) fi
	:: else -> break
	od;
	ending = 0; insert(DEPENDENT, awaited); awaited = 0
}

#define IS_AFFECTED(p) (seen != 0 && seen < RELEASED && (ending == NOT_ENDED -> p < seen : (p == seen || ending == BADLY)))

/* With dependent_take(), once "ending" and "edge" have been read.  Sets "held". */
inline move_dependent(p) {
	if
#ifndef WITHOUT_DOUBT_OF_EDGES
	:: edge == ARRIVING -> held = true
#endif
	:: edge == LIVE ->
		job_sight(DEPENDENT);
		if :: IS_AFFECTED(p) && !writer -> try_delete(DEPENDENT, at, taken) :: else fi;
#ifdef WITHOUT_DOUBT_OF_DEPENDENT
		writer = false;
#endif
		held = writer || (IS_AFFECTED(p) && !taken);
		awaited = (taken -> seen : 0);
		forget_sighting();
		if :: awaited -> wait_review(p) :: else fi
	:: else
	fi;
	edge = 0; ending = 0
}

/* followup_store() */
inline ask_for_marks(p) { insert(MARKS, p); yield(); mark_counter++ }

/* Of the version that was seen.  Sets "taken". */
inline prerequisite_mark(p) {
	try_delete(p, at, taken);
	if :: taken -> insert(p, seen | HAS_DEPENDENTS) :: else fi
}

/* A commit that ends prerequisite p, where p is 0 for any other. */
inline commit_and_check(p, result) {
	end_transaction(true);
	d_step {
		truth[p] = result; committed_tells = committed_tells | tells; tells = 0;
		count_committed(DEPENDENT, RELEASED, RELEASED); released_too_soon = counted && (truth[1] != WELL || truth[2] != WELL);
		count_committed(DEPENDENT, DEAD, DEAD); died_for_nothing = counted && truth[1] != BADLY && truth[2] != BADLY;
		assert(!released_too_soon);
		assert(!died_for_nothing)
	}
}

/* prerequisites_add(), with add_one() and sight_prerequisite(). */
proctype enqueue() {
	LOCALS;
	byte p, failed;
	bool has_asked;

	atomic {
		awaited = RELEASED;
		insert(EDGES, 1);
		for (p : 1 .. 2) {
			do
			:: job_sight(p);
				if
				:: !seen -> goto roll_back /* it does not exist */
#ifndef WITHOUT_WAIT_FOR_REMOVAL
				:: seen && vanishes -> ROW(p, at).deleter == 0
#endif
				:: else ->
					if :: (seen & HAS_DEPENDENTS) || has_asked -> break :: else fi;
					if :: prerequisite_mark(p) :: skip /* it has a receipt out */ fi;
					if :: taken -> break :: else fi;
					ask_for_marks(BOTH);
					has_asked = true;
#ifdef WITHOUT_SIGHT_AFTER_ASKING
					break
#endif
				fi
			od;
			if :: writer -> dependent_tell_later(p) :: else fi;
			if :: ENDING(seen) == NOT_ENDED && p < awaited -> awaited = p :: ENDING(seen) == BADLY && !failed -> failed = p :: else fi;
			forget_sighting()
		}
		has_asked = false;
		wait_review(failed);
		failed = 0;
		if
		:: commit_and_check(0, NOT_ENDED)
		:: skip;
roll_back:	forget_sighting(); p = 0; failed = 0; has_asked = false; awaited = 0; tells = 0;
			end_transaction(false)
		fi;
		open--
	}
}

/* Sets "searches".  This backend has seen that there were none at the count 0. */
inline followups_may_mark() {
	yield(); counter = mark_counter;
	if
	:: counter != 0 ->
		scan_begin(scan, MARKS); scan_next(scan, MARKS);
		searches = scan.verdict != NONE;
		scan_end(scan);
#ifndef WITHOUT_RECOUNT
		if :: !searches -> yield(); searches = counter != mark_counter :: else fi;
#endif
		counter = 0
	:: else
	fi
}

/* move_one(), with follow_workflow() and dependents_to_tell(). */
proctype finish(byte p) {
	LOCALS;
	byte result, counter;
	bool searches, is_kept;

	atomic {
		do :: !seen -> delete_any(p, seen) :: else -> break od;
		searches = (seen & HAS_DEPENDENTS) != 0; seen = 0;
		if :: result = WELL :: result = BADLY fi;
		if :: is_kept = true; insert(p, result | (searches -> HAS_DEPENDENTS : 0)) :: skip fi;
#ifndef WITHOUT_SEARCH_WHILE_UNMARKED
		if :: !searches -> followups_may_mark() :: else fi;
#endif
		if :: searches -> yield(); edge = VERDICT(EDGES, 0); searches = false :: else fi;
		if :: edge != NONE && !is_kept -> insert(OUTCOMES, OUTCOME(p, result)) :: else fi;
		is_kept = false; ending = result;
		move_dependent(p);
		if :: held -> dependent_tell_later(p); held = false :: else fi;
		if :: commit_and_check(p, result) :: tells = 0; result = 0; end_transaction(false) fi;
		result = 0; open--
	}
}

/* Sets "held". */
inline mark_prerequisite(p) {
	job_find(p);
	if :: seen && !(seen & HAS_DEPENDENTS) -> prerequisite_mark(p); held = !taken :: else fi;
	forget_sighting()
}

/* maintenance_follow_up().  One that is held up is tried again, which must end once it is alone. */
#define OR_MARK(r) :: VERDICT(MARKS, r) == LIVE -> row = r; p = ROW(MARKS, r).value; is_mark = true
proctype scheduler() {
	LOCALS;
	byte row, p;
	bool is_mark, alone;

end:
	atomic {
		if
		OR_MARK(0) OR_MARK(1) OR_MARK(2)
		:: committed_tells & 1 -> p = 1
		:: committed_tells & 2 -> p = 2
		fi;
		alone = open == 0;
		if
		:: !is_mark -> /* tell_dependents() */
			committed_tells = committed_tells & ~p;
			ending_of(p);
			held = writer;
			forget_sighting();
			if :: !held -> yield(); edge = VERDICT(EDGES, 0); move_dependent(p) :: else -> ending = 0 fi;
			if :: held -> dependent_tell_later(p) :: else fi
		:: is_mark && p != BOTH -> mark_prerequisite(p)
		:: else ->
			for (p : 1 .. 2) { mark_prerequisite(p); if :: held -> held = false; ask_for_marks(p) :: else fi }
		fi;
		if :: is_mark && !held -> try_delete(MARKS, row, is_mark) :: else fi;
		assert(!(alone && held));
		row = 0; p = 0; is_mark = false; held = false; alone = false;
		commit_and_check(0, NOT_ENDED)
	}
	goto end
}

init {
	bool waits_for_nothing;

	atomic {
		given(1, NOT_ENDED); given(2, NOT_ENDED);
		run scheduler(); run enqueue(); run finish(1); run finish(2)
	}
	timeout;
	d_step {
		count_committed(DEPENDENT, 1, 1); waits_for_nothing = counted && (truth[1] != NOT_ENDED || truth[2] == BADLY);
		count_committed(DEPENDENT, 2, 2); waits_for_nothing = waits_for_nothing || (counted && truth[2] != NOT_ENDED);
		assert(!waits_for_nothing)
	}
}
