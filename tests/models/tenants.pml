/*
 * A tenant never runs more than max_running jobs, never has a ready job without
 * a ticket, and does not stay parked while it has work and room.  Once it has
 * gone to the back of the order, no duplicate gives it a turn further forward.
 *
 * It stands for policy/tenants/ and queue/claim_tenants.c, for one line.  Clients
 * enqueue, claim one job, cancel or rewrite a ready one, extend, complete and
 * release, in transactions that commit, roll back or are prepared.
 *
 * Left out: other tenants, whose tickets may lie between any two of these; claims
 * of several jobs; pauses, rates and webhooks; lapsed leases; and tenants_tidy(),
 * which takes the steps of a claim that gets no job.
 */
#define CALLS 2 /* by both clients together */
#define TABLES 3
#define ROWS (2 * CALLS + 2)
#include "rows.h"

#define JOBS 0
#define LEASES 1
#define TICKETS 2

/* The values of tickets. */
#define NEW 1
#define MOVED 2
#define PARKED 3

byte max_running;
bool locked;
bool mail; /* DUTY_UNPARK, or a FOLLOW_UNPARK that has been committed */
byte calls, open;

/* For the property: the ticket that the last claim moved to the back, or 0. */
byte back;
bool too_many_turns;

inline limits_lock() {
#ifndef WITHOUT_LOCK
	yield(); !locked;
#endif
	locked = true
}

#define new_lease() insert(LEASES, table[LEASES].count + 1) /* the value is its id */
#define LOCALS Scan tickets, scan; byte room, changing; bool found, deleted, room_in_doubt, in_doubt

/* Sets "found" if a scan of the table meets the condition. */
inline search(t, condition) {
	scan_begin(scan, t);
	do
	:: scan_next(scan, t);
		found = scan.verdict != NONE && condition;
		if :: found || scan.verdict == NONE -> break :: else fi
	od;
	scan_end(scan)
}

#ifdef WITHOUT_OPEN_JOBS
#define search_line() search(JOBS, scan.verdict == LIVE)
#else
#define search_line() search(JOBS, true) /* ticket_line_is_empty() */
#endif

#ifdef WITHOUT_DISTRUST_OF_OPEN_TICKETS
#define ticket_exists(parked_counts) search(TICKETS, (parked_counts || scan.value != PARKED))
#else
#define ticket_exists(parked_counts) search(TICKETS, (scan.verdict == LIVE && (parked_counts || scan.value != PARKED)))
#endif

/* write_row() and ticket_ensure() */
inline add_job() {
#ifdef WITHOUT_JOB_BEFORE_TICKET
	ticket_exists(true); insert(JOBS, 1);
#else
	insert(JOBS, 1); ticket_exists(true);
#endif
	if :: !found -> insert(TICKETS, NEW) :: else -> found = false fi
}

/* Of the ticket at which the scan of tickets stands. */
inline ticket_delete() {
	if :: tickets.verdict == LIVE -> try_delete(TICKETS, AT(tickets), deleted) :: else -> deleted = false fi
}

inline ticket_retire() {
	ticket_delete();
#ifndef WITHOUT_READ_AFTER_DELETE
	if :: deleted -> search_line() :: else fi;
#endif
	if :: !deleted || found -> insert(TICKETS, MOVED) :: else fi
}

/* With limits_count_running(), which counts the leases that are being written by id. */
inline tenant_room() {
	room = max_running;
	scan_begin(scan, LEASES);
	do
	:: scan_next(scan, LEASES);
		if
		:: scan.verdict == NONE -> break
		:: scan.verdict == LIVE -> room = room - (room > 0)
		:: else ->
			room = room - (room > 0 && !(changing & (1 << scan.value)));
			changing = changing | (1 << scan.value);
#ifndef WITHOUT_DOUBT_OF_ROOM
			room_in_doubt = true
#endif
		fi
	od;
	scan_end(scan); changing = 0
}

/* Sets "deleted" if it has parked the ticket. */
inline tenant_park() {
	if :: room == 0 && !room_in_doubt -> ticket_delete() :: else -> deleted = false fi;
	if
	:: deleted ->
		insert(TICKETS, PARKED);
#ifndef WITHOUT_LOOK_AFTER_PARKING
		yield(); mail = true
#endif
	:: else
	fi
}

inline put_back() {
	ticket_delete();
	search_line();
	if
	:: found -> ticket_exists(false); if :: !found -> insert(TICKETS, NEW) :: else fi
	:: else
	fi;
	found = false; deleted = false
}

#define UNJUDGED 255
inline tenant_unpark() {
	room = UNJUDGED;
	scan_begin(tickets, TICKETS);
	do
	:: scan_next(tickets, TICKETS);
		if
		:: tickets.verdict == NONE -> break
		:: tickets.verdict != NONE && tickets.value == PARKED ->
			if :: room == UNJUDGED -> tenant_room() :: else fi;
			in_doubt = in_doubt || (room == 0 -> room_in_doubt : tickets.verdict != LIVE);
			if :: room > 0 -> put_back() :: else fi
		:: else
		fi
	od;
	scan_end(tickets); room = 0; room_in_doubt = false
}

#ifdef WITHOUT_OPEN_MOVES
#define IS_USABLE(s) (s.verdict == LIVE && s.value != PARKED)
#else
#define IS_USABLE(s) (s.verdict == LIVE -> s.value != PARKED : (s.verdict == ARRIVING && s.value == MOVED))
#endif
#define SUPERSEDES (IS_USABLE(scan) && !(tickets.value == MOVED && scan.value == NEW))

/* Sets "found".  It deletes the ticket only for a newer one that is there to stay. */
inline is_superseded() {
	scan.next = tickets.next;
	scan_begin(scan, TICKETS);
	do
	:: scan_next(scan, TICKETS);
		found = found || SUPERSEDES;
		if
		:: scan.verdict == NONE -> break
		:: SUPERSEDES && scan.verdict == LIVE -> ticket_delete(); break
		:: else
		fi
	od;
	scan_end(scan)
}

/* walk_line() takes one job if there is room, and reads on to set has_more. */
inline serve() {
	scan_begin(scan, JOBS);
	do
	:: scan_next(scan, JOBS);
		if
		:: scan.verdict == NONE -> break
		:: scan.verdict == LIVE && (taken || room == 0) -> has_more = true; break
		:: scan.verdict == LIVE && !taken && room > 0 -> try_delete(JOBS, AT(scan), taken)
		:: else
		fi
	od;
	scan_end(scan);
	if :: taken -> room--; new_lease() :: else fi
}

inline open_share() {
	tenant_room();
	serve();
	too_many_turns = taken && AT(tickets) < back && ROW(TICKETS, back).value != 0;
	assert(!too_many_turns);
	back = 0;
	if /* settle_used() and settle_unused() */
	:: has_more ->
		tenant_park();
		if :: taken && !deleted -> ticket_delete(); insert(TICKETS, MOVED); back = table[TICKETS].count - 1 :: else fi
	:: else ->
		if :: !taken && tickets.verdict == LIVE -> search_line() :: else fi;
		if :: taken || (tickets.verdict == LIVE && !found) -> ticket_retire() :: else fi
	fi
}

inline claim_for_tenants() {
	limits_lock();
	scan_begin(tickets, TICKETS);
	do
	:: taken -> break
	:: else ->
		scan_next(tickets, TICKETS);
		if
		:: tickets.verdict == NONE -> break
		:: IS_USABLE(tickets) ->
#ifndef WITHOUT_SUPERSEDING
			is_superseded();
#endif
			if :: !found -> open_share() :: else fi;
			found = false; deleted = false; has_more = false; room = 0; room_in_doubt = false
		:: else
		fi
	od;
	scan_end(tickets); taken = false; locked = false
}

bool too_many_running, job_without_ticket;

inline end_and_check(commits) {
	end_transaction(commits);
	d_step {
		count_committed(LEASES, 1, ROWS); too_many_running = counted > max_running;
		count_committed(JOBS, 1, 1); job_without_ticket = counted > 0;
		count_committed(TICKETS, NEW, PARKED); job_without_ticket = job_without_ticket && counted == 0;
		assert(!too_many_running);
		assert(!job_without_ticket)
	}
}

proctype client(byte number) {
	LOCALS;
	byte id;
	bool taken, has_more;

end:
	atomic {
		calls < CALLS && calls >= number; /* they are alike, so they may as well begin in order */
		open++;
call:	calls++;
		if
		:: add_job()
		:: claim_for_tenants()
		:: delete_any(JOBS, taken); if :: taken -> taken = false; add_job() :: taken = false fi
		:: delete_any(LEASES, id);
			if
			:: id -> /* job_save() or job_extend() */
#ifdef WITHOUT_LOCK_TO_REWRITE
				insert(LEASES, id); id = 0
#else
				limits_lock(); insert(LEASES, id); id = 0; locked = false
#endif
			:: id -> /* a release or a completion, with tenant_slot_freed() */
				id = 0;
				if :: add_job() :: skip fi;
#ifndef WITHOUT_UNPARK_AFTER_FREEING
				tenant_unpark()
#endif
			:: else
			fi
		fi;
		if :: calls < CALLS -> goto call :: skip fi;
		if
		:: end_and_check(true); if :: in_doubt -> yield(); mail = true :: else fi
		:: end_and_check(false)
		:: in_doubt -> yield(); mail = true; if :: end_and_check(true) :: end_and_check(false) fi /* PREPARE */
		fi;
		in_doubt = false; open--
	}
	goto end
}

/* unpark_tenant().  A look that is in doubt is repeated, which must end once it is alone. */
proctype scheduler() {
	LOCALS;
	bool alone;

end:
	atomic {
		mail -> mail = false; alone = open == 0 && calls == CALLS;
		tenant_unpark();
		end_and_check(true);
		assert(!(alone && in_doubt));
		mail = mail || in_doubt; in_doubt = false; alone = false
	}
	goto end
}

init {
	bool parked_with_room;

	atomic {
		select (max_running : 1 .. 2);
		given(JOBS, 1);
		if :: given(JOBS, 1) :: skip fi;
		if
		:: given(TICKETS, NEW)
		:: given(TICKETS, MOVED); if :: given(LEASES, 1) :: max_running == 2 fi
		:: given(TICKETS, PARKED); given(LEASES, 1); if :: max_running == 2 -> given(LEASES, 2) :: else fi
		fi;
		if :: given(TICKETS, NEW) :: skip fi; /* a duplicate */
		run scheduler(); run client(0); run client(1)
	}
	timeout;
	d_step {
		count_committed(JOBS, 1, 1); parked_with_room = counted > 0;
		count_committed(LEASES, 1, ROWS); parked_with_room = parked_with_room && counted < max_running;
		count_committed(TICKETS, NEW, MOVED); parked_with_room = parked_with_room && counted == 0;
		assert(!parked_with_room)
	}
}
