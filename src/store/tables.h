/*
 * tables.h
 *	  The tables, columns and indexes that the library uses directly.
 *
 * The constants in schema.h and the definitions in schema.c follow from these
 * lists.  They must agree with sql/errand, and layout.c checks that.
 */
#ifndef ERRAND_TABLES_H
#define ERRAND_TABLES_H

/* clang-format off */

/*
 * X(constant, name, columns, the extension's own CHECK constraints...)
 *
 * WIDE is the same, for a table whose columns are in job_columns.h or settings.h.
 */
#define TABLES(X, WIDE) \
	WIDE(TABLE_ACTIVE, "_active", job_columns, "sound", "state", "written") \
	WIDE(TABLE_WAITING, "_waiting", job_columns, "sound", "state", "written") \
	WIDE(TABLE_FINISHED, "_finished", job_columns, "sound", "state", "written") \
	X(TABLE_PAYLOAD, "_payload", PAYLOAD_COLUMNS, "_payload_id_check") \
	X(TABLE_KEY, "_key", KEY_COLUMNS, "_key_queue_check", "_key_id_check", "_key_held_until_check") \
	X(TABLE_SLOT, "_slot", SLOT_COLUMNS, "_slot_turn_check", "_slot_queue_check", "_slot_check") \
	X(TABLE_TICKET, "_turn", TICKET_COLUMNS, "sound", "written") \
	X(TABLE_TENANT, "_tenant", TENANT_COLUMNS, "sound", "pause", "written") \
	X(TABLE_RATE, "_rate", RATE_COLUMNS, "sound", "written") \
	X(TABLE_EDGE, "_edge", EDGE_COLUMNS, "written") \
	X(TABLE_OUTCOME, "_outcome", OUTCOME_COLUMNS, "sound", "written") \
	X(TABLE_STEP, "_step", STEP_COLUMNS, "sound", "written") \
	X(TABLE_FOLLOWUP, "_followup", FOLLOWUP_COLUMNS, "sound", "written") \
	X(TABLE_CRON, "_cron", CRON_COLUMNS, "_cron_queue_check", "_cron_missed_check", "_cron_max_attempts_check", \
		"_cron_next_run_at_check", "_cron_last_run_at_check", "_cron_last_job_id_check", \
		"_cron_retry_at_check", "_cron_last_job_id_check1") \
	X(TABLE_SUBSCRIPTION, "_subscription", SUBSCRIPTION_COLUMNS, "_subscription_topic_check", "_subscription_queue_check", \
		"_subscription_check") \
	X(TABLE_MOVED_SUBSCRIPTION, "_moved_subscription", MOVED_SUBSCRIPTION_COLUMNS, "written") \
	X(TABLE_HANDLER, "_handler", HANDLER_COLUMNS, "_handler_queue_check", "_handler_concurrency_check", "_handler_check", \
		"_handler_writer_check") \
	X(TABLE_HANDLER_ERROR, "_handler_error", HANDLER_ERROR_COLUMNS, "_handler_error_check") \
	X(TABLE_WEBHOOK, "_webhook", WEBHOOK_COLUMNS, "sound", "written") \
	X(TABLE_SQS_QUEUE, "_sqs_queue", SQS_QUEUE_COLUMNS, "_sqs_queue_attributes_check", "_sqs_queue_tags_check", "_sqs_queue_check") \
	X(TABLE_SQS_ATTEMPT, "_sqs_attempt", SQS_ATTEMPT_COLUMNS, "_sqs_attempt_check") \
	X(TABLE_SQS_MOVE, "_sqs_move", SQS_MOVE_COLUMNS, "_sqs_move_rate_check", "_sqs_move_to_move_check", \
		"_sqs_move_moved_check", "_sqs_move_next_at_check", "_sqs_move_check") \
	X(TABLE_AUDIT, "_audit", AUDIT_COLUMNS, "written") \
	WIDE(TABLE_QUEUE, "_queue", queue_columns, "_queue_queue_check", "_queue_dead_letter_queue_check", "_queue_check") \
	X(TABLE_HISTORY, "_history", HISTORY_COLUMNS, "sound", "written") \
	X(TABLE_GRANT, "_grant", GRANT_COLUMNS, "_grant_access_check", "_grant_check") \
	X(TABLE_TOKEN, "_token", TOKEN_COLUMNS, "_token_check") \
	X(TABLE_SQS_KEY, "_sqs_key", SQS_KEY_COLUMNS, "_sqs_key_check")

/* X(constant, name, type, nullability), in their stored order. */
#define PAYLOAD_COLUMNS(X) \
	X(PAYLOAD_ID, id, INT8, NOT_NULL) \
	X(PAYLOAD_VALUE, payload, JSONB, NOT_NULL)

#define KEY_COLUMNS(X) \
	X(KEY_QUEUE, queue, TEXT, NOT_NULL) \
	X(KEY_NAME, unique_key, TEXT, NOT_NULL) \
	X(KEY_ID, id, INT8, NOT_NULL) \
	X(KEY_HELD_UNTIL, held_until, TIMESTAMPTZ, MAY_BE_NULL) \
	X(KEY_TOPIC, topic, TEXT, MAY_BE_NULL)

#define SLOT_COLUMNS(X) \
	X(SLOT_ID, id, INT8, NOT_NULL) \
	X(SLOT_TURN, turn, INT8, NOT_NULL) \
	X(SLOT_QUEUE, queue, TEXT, NOT_NULL) \
	X(SLOT_GROUP_KEY, group_key, TEXT, NOT_NULL) \
	X(SLOT_GROUP_HASH, group_hash, INT8, MAY_BE_NULL) \
	X(SLOT_FOLLOWER, follower, BOOL, NOT_NULL)

#define CRON_COLUMNS(X) \
	X(CRON_NAME, name, TEXT, NOT_NULL) \
	X(CRON_SPEC, spec, TEXT, NOT_NULL) \
	X(CRON_TIMEZONE, timezone, TEXT, NOT_NULL) \
	X(CRON_QUEUE, queue, TEXT, NOT_NULL) \
	X(CRON_PAYLOAD, payload, JSONB, NOT_NULL) \
	X(CRON_PRIORITY, priority, INT8, NOT_NULL) \
	X(CRON_MISSED, missed, TEXT, NOT_NULL) \
	X(CRON_OVERLAP, overlap, BOOL, NOT_NULL) \
	X(CRON_MAX_ATTEMPTS, max_attempts, INT4, MAY_BE_NULL) \
	X(CRON_NEXT_RUN_AT, next_run_at, TIMESTAMPTZ, MAY_BE_NULL) \
	X(CRON_LAST_RUN_AT, last_run_at, TIMESTAMPTZ, MAY_BE_NULL) \
	X(CRON_LAST_JOB_ID, last_job_id, INT8, MAY_BE_NULL) \
	X(CRON_LAST_ERROR, last_error, TEXT, MAY_BE_NULL) \
	X(CRON_RETRY_AT, retry_at, TIMESTAMPTZ, MAY_BE_NULL) \
	X(CRON_SCOPE, scope, TEXT, MAY_BE_NULL) \
	X(CRON_DUE_AT, due_at, TIMESTAMPTZ, MAY_BE_NULL) \
	X(CRON_NAME_HASH, name_hash, INT8, MAY_BE_NULL) \
	X(CRON_TIMEOUT, timeout, INTERVAL, MAY_BE_NULL) \
	X(CRON_TENANT, tenant, TEXT, MAY_BE_NULL) \
	X(CRON_SKIPPED, skipped, INT8, MAY_BE_NULL) \
	X(CRON_SKIPPED_BECAUSE, skipped_because, TEXT, MAY_BE_NULL) \
	X(CRON_FORMER_RUNS, former_runs, INT8ARRAY, MAY_BE_NULL)

#define TICKET_COLUMNS(X) \
	X(TICKET_LINE, line, INT8, NOT_NULL) \
	X(TICKET_PRIORITY, priority, INT8, NOT_NULL) \
	X(TICKET_TURN, turn, INT8, NOT_NULL) \
	X(TICKET_TENANT_HASH, tenant_hash, INT8, NOT_NULL) \
	X(TICKET_QUEUE, queue, TEXT, NOT_NULL) \
	X(TICKET_TENANT, tenant, TEXT, NOT_NULL) \
	X(TICKET_STATE, state, CHAR, NOT_NULL) \
	X(TICKET_PARKED_UNTIL, parked_until, TIMESTAMPTZ, MAY_BE_NULL)

#define TENANT_COLUMNS(X) \
	X(TENANT_QUEUE, queue, TEXT, NOT_NULL) \
	X(TENANT_NAME, tenant, TEXT, NOT_NULL) \
	X(TENANT_MAX_RUNNING, max_running, INT4, MAY_BE_NULL) \
	X(TENANT_RATE_LIMIT, rate_limit, INT4, MAY_BE_NULL) \
	X(TENANT_PAUSED, paused, BOOL, MAY_BE_NULL) \
	X(TENANT_PAUSED_UNTIL, paused_until, TIMESTAMPTZ, MAY_BE_NULL) \
	X(TENANT_TIEBREAK, tiebreak, INT8, MAY_BE_NULL)

#define RATE_COLUMNS(X) \
	X(RATE_QUEUE, queue, TEXT, NOT_NULL) \
	X(RATE_TENANT, tenant, TEXT, NOT_NULL) \
	X(RATE_ID, id, INT8, NOT_NULL) \
	X(RATE_COVERS, covers, INT8, NOT_NULL) \
	X(RATE_UNTIL, until, TIMESTAMPTZ, NOT_NULL) \
	X(RATE_CLAIMS, claims, INT8ARRAY, NOT_NULL) \
	X(RATE_MADE_BY, made_by, TIMESTAMPTZARRAY, NOT_NULL)

#define SUBSCRIPTION_COLUMNS(X) \
	X(SUBSCRIPTION_TOPIC, topic, TEXT, NOT_NULL) \
	X(SUBSCRIPTION_QUEUE, queue, TEXT, NOT_NULL) \
	X(SUBSCRIPTION_FILTER, filter, TEXT, MAY_BE_NULL) \
	X(SUBSCRIPTION_ROLE, role, REGROLE, MAY_BE_NULL) \
	X(SUBSCRIPTION_PATH, path, JSONPATH, MAY_BE_NULL) \
	X(SUBSCRIPTION_FLAW, flaw, TEXT, MAY_BE_NULL)

#define MOVED_SUBSCRIPTION_COLUMNS(X) \
	X(MOVED_SUBSCRIPTION_TOPIC, topic, TEXT, NOT_NULL) \
	X(MOVED_SUBSCRIPTION_QUEUE, queue, TEXT, NOT_NULL)

#define EDGE_COLUMNS(X) \
	X(EDGE_ID, id, INT8, NOT_NULL) \
	X(EDGE_AFTER_ID, after_id, INT8, NOT_NULL) \
	X(EDGE_RANK, rank, INT8, NOT_NULL)

#define OUTCOME_COLUMNS(X) \
	X(OUTCOME_ID, id, INT8, NOT_NULL) \
	X(OUTCOME_STATE, state, CHAR, NOT_NULL) \
	X(OUTCOME_QUEUE, queue, TEXT, NOT_NULL) \
	X(OUTCOME_RESULT, result, JSONB, MAY_BE_NULL) \
	X(OUTCOME_LAST_ERROR, last_error, TEXT, MAY_BE_NULL)

#define STEP_COLUMNS(X) \
	X(STEP_ID, id, INT8, NOT_NULL) \
	X(STEP_IS_SIGNAL, is_signal, BOOL, NOT_NULL) \
	X(STEP_NAME, name, TEXT, NOT_NULL) \
	X(STEP_ORDINAL, ordinal, INT8, NOT_NULL) \
	X(STEP_AT, at, TIMESTAMPTZ, NOT_NULL) \
	X(STEP_VALUE, value, JSONB, NOT_NULL)

#define FOLLOWUP_COLUMNS(X) \
	X(FOLLOWUP_ID, id, INT8, NOT_NULL) \
	X(FOLLOWUP_TURN, turn, INT8, NOT_NULL) \
	X(FOLLOWUP_FIRST, first, INT8, NOT_NULL) \
	X(FOLLOWUP_LAST, last, INT8, NOT_NULL) \
	X(FOLLOWUP_KIND, kind, CHAR, NOT_NULL) \
	X(FOLLOWUP_LIST, queue, TEXT, NOT_NULL) \
	X(FOLLOWUP_FOR_QUEUE, for_queue, TEXT, MAY_BE_NULL) \
	X(FOLLOWUP_UNIQUE_KEY, unique_key, TEXT, MAY_BE_NULL)

#define HANDLER_COLUMNS(X) \
	X(HANDLER_QUEUE, queue, TEXT, NOT_NULL) \
	X(HANDLER_COMMAND, command, TEXT, NOT_NULL) \
	X(HANDLER_ROLE, role, REGROLE, NOT_NULL) \
	X(HANDLER_CONCURRENCY, concurrency, INT4, NOT_NULL) \
	X(HANDLER_SIGNATURE, signature, BYTEA, NOT_NULL) \
	X(HANDLER_LAST_ERROR, last_error, TEXT, MAY_BE_NULL) \
	X(HANDLER_NEEDS_LOGIN, needs_login, BOOL, MAY_BE_NULL) \
	X(HANDLER_NEEDS_ACCESS_OF, needs_access_of, REGROLE, MAY_BE_NULL) \
	X(HANDLER_DOUBTED_WRITER, doubted_writer, TEXT, MAY_BE_NULL)

#define HANDLER_ERROR_COLUMNS(X) \
	X(HANDLER_ERROR_QUEUE, queue, TEXT, NOT_NULL) \
	X(HANDLER_ERROR_RANK, rank, INT8, NOT_NULL) \
	X(HANDLER_ERROR_TEXT, error, TEXT, NOT_NULL)

#define WEBHOOK_COLUMNS(X) \
	X(WEBHOOK_QUEUE, queue, TEXT, NOT_NULL) \
	X(WEBHOOK_TENANT, tenant, TEXT, NOT_NULL) \
	X(WEBHOOK_URL, url, TEXT, NOT_NULL) \
	X(WEBHOOK_SHOWN_URL, shown_url, TEXT, NOT_NULL) \
	X(WEBHOOK_HEADERS, headers, JSONB, MAY_BE_NULL) \
	X(WEBHOOK_CONCURRENCY, concurrency, INT4, NOT_NULL) \
	X(WEBHOOK_SECRET, secret, BYTEA, NOT_NULL) \
	X(WEBHOOK_OLD_SECRET, old_secret, BYTEA, MAY_BE_NULL) \
	X(WEBHOOK_OLD_SECRET_UNTIL, old_secret_until, TIMESTAMPTZ, MAY_BE_NULL) \
	X(WEBHOOK_SET_AT, set_at, TIMESTAMPTZ, NOT_NULL) \
	X(WEBHOOK_HOME, home, INT8, NOT_NULL) \
	X(WEBHOOK_ORIGIN, origin, INT8, NOT_NULL) \
	X(WEBHOOK_GONE, gone, BOOL, NOT_NULL) \
	X(WEBHOOK_OUTAGES, outages, INT4, NOT_NULL) \
	X(WEBHOOK_HELD_UNTIL, held_until, TIMESTAMPTZ, MAY_BE_NULL) \
	X(WEBHOOK_LAST_STATUS, last_status, INT4, MAY_BE_NULL) \
	X(WEBHOOK_LAST_SUCCESS_AT, last_success_at, TIMESTAMPTZ, MAY_BE_NULL) \
	X(WEBHOOK_LAST_ERROR, last_error, TEXT, MAY_BE_NULL) \
	X(WEBHOOK_PROBE_FROM, probe_from, INT8, MAY_BE_NULL)

#define SQS_QUEUE_COLUMNS(X) \
	X(SQS_QUEUE_QUEUE, queue, TEXT, NOT_NULL) \
	X(SQS_QUEUE_ATTRIBUTES, attributes, JSONB, NOT_NULL) \
	X(SQS_QUEUE_TAGS, tags, JSONB, NOT_NULL) \
	X(SQS_QUEUE_CREATED_AT, created_at, TIMESTAMPTZ, NOT_NULL) \
	X(SQS_QUEUE_MODIFIED_AT, modified_at, TIMESTAMPTZ, NOT_NULL)

#define SQS_ATTEMPT_COLUMNS(X) \
	X(SQS_ATTEMPT_QUEUE, queue, TEXT, NOT_NULL) \
	X(SQS_ATTEMPT_ATTEMPT_ID, attempt_id, TEXT, NOT_NULL) \
	X(SQS_ATTEMPT_RECEIVED_AT, received_at, TIMESTAMPTZ, NOT_NULL) \
	X(SQS_ATTEMPT_LEASES, leases, TEXT, NOT_NULL)

#define SQS_MOVE_COLUMNS(X) \
	X(SQS_MOVE_HANDLE, handle, TEXT, NOT_NULL) \
	X(SQS_MOVE_QUEUE, queue, TEXT, NOT_NULL) \
	X(SQS_MOVE_DESTINATION, destination, TEXT, MAY_BE_NULL) \
	X(SQS_MOVE_ALLOWED, allowed, TEXTARRAY, NOT_NULL) \
	X(SQS_MOVE_RATE, rate, INT4, MAY_BE_NULL) \
	X(SQS_MOVE_STATUS, status, TEXT, NOT_NULL) \
	X(SQS_MOVE_FAILURE, failure, TEXT, MAY_BE_NULL) \
	X(SQS_MOVE_TO_MOVE, to_move, INT8, NOT_NULL) \
	X(SQS_MOVE_MOVED, moved, INT8, NOT_NULL) \
	X(SQS_MOVE_STARTED_AT, started_at, TIMESTAMPTZ, NOT_NULL) \
	X(SQS_MOVE_NEXT_AT, next_at, TIMESTAMPTZ, NOT_NULL) \
	X(SQS_MOVE_STARTER, starter, REGROLE, MAY_BE_NULL)

#define AUDIT_COLUMNS(X) \
	X(AUDIT_QUEUE, queue, TEXT, NOT_NULL) \
	X(AUDIT_AT, at, TIMESTAMPTZ, NOT_NULL) \
	X(AUDIT_XID, xid, INT8, NOT_NULL) \
	X(AUDIT_ROLE, role, TEXT, NOT_NULL) \
	X(AUDIT_VIA, via, TEXT, NOT_NULL) \
	X(AUDIT_ACTION, action, TEXT, NOT_NULL) \
	X(AUDIT_JOBS, jobs, INT8, NOT_NULL) \
	X(AUDIT_IDS, ids, INT8ARRAY, NOT_NULL) \
	X(AUDIT_DETAILS, details, JSONB, NOT_NULL)

#define HISTORY_COLUMNS(X) \
	X(HISTORY_QUEUE, queue, TEXT, NOT_NULL) \
	X(HISTORY_SECONDS, seconds, INT8, NOT_NULL) \
	X(HISTORY_AT, at, TIMESTAMPTZ, NOT_NULL) \
	X(HISTORY_ID, id, INT8, NOT_NULL) \
	X(HISTORY_ENQUEUED, enqueued, INT8, NOT_NULL) \
	X(HISTORY_COMPLETED, completed, INT8, NOT_NULL) \
	X(HISTORY_FAILED, failed, INT8, NOT_NULL) \
	X(HISTORY_DIED, died, INT8, NOT_NULL) \
	X(HISTORY_MOST_READY, most_ready, INT8, MAY_BE_NULL) \
	X(HISTORY_WAITS, waits, BYTEA, NOT_NULL) \
	X(HISTORY_RUNS, runs, BYTEA, NOT_NULL) \
	X(HISTORY_READY_CHANGE, ready_change, INT8, NOT_NULL)

#define GRANT_COLUMNS(X) \
	X(GRANT_IS_PREFIX, is_prefix, BOOL, NOT_NULL) \
	X(GRANT_QUEUE, queue, TEXT, NOT_NULL) \
	X(GRANT_ROLE, role, REGROLE, NOT_NULL) \
	X(GRANT_ACCESS, access, TEXT, NOT_NULL)

#define TOKEN_COLUMNS(X) \
	X(TOKEN_HASH, hash, BYTEA, NOT_NULL) \
	X(TOKEN_ROLE, role, REGROLE, NOT_NULL) \
	X(TOKEN_NAME, name, TEXT, NOT_NULL) \
	X(TOKEN_CREATED_AT, created_at, TIMESTAMPTZ, NOT_NULL) \
	X(TOKEN_EXPIRES_AT, expires_at, TIMESTAMPTZ, MAY_BE_NULL) \
	X(TOKEN_LAST_USED_AT, last_used_at, TIMESTAMPTZ, MAY_BE_NULL)

#define SQS_KEY_COLUMNS(X) \
	X(SQS_KEY_ID, access_key_id, TEXT, NOT_NULL) \
	X(SQS_KEY_SECRET, secret, TEXT, NOT_NULL) \
	X(SQS_KEY_ROLE, role, REGROLE, NOT_NULL) \
	X(SQS_KEY_NAME, name, TEXT, NOT_NULL) \
	X(SQS_KEY_CREATED_AT, created_at, TIMESTAMPTZ, NOT_NULL)

/* X(constant, name, table, KEY(columns), other members of IndexDefinition...) */
#define INDEXES(X) \
	/* \
	 * With dead ranges: a queue, then one or two 8-byte columns. \
	 * \
	 * A walk of a queue's jobs meets the blocked ones first.  Removing a job \
	 * that has a slot would make one of them ready, in a row that the walk's \
	 * snapshot does not see. \
	 */ \
	X(INDEX_BLOCKED, "_blocked", TABLE_WAITING, KEY(COL_QUEUE, COL_GROUP_HASH, COL_TURN), \
		.filter = FILTER_STATE_IS, .state = JOB_BLOCKED, .grouped = true, .states = STATE_BIT(JOB_BLOCKED)) \
	X(INDEX_AWAITING, "_awaiting", TABLE_WAITING, KEY(COL_QUEUE, COL_WAKE_AT, COL_ID), \
		.filter = FILTER_STATE_IS, .state = STORED_AWAITING, .states = STATE_BIT(JOB_BLOCKED)) \
	X(INDEX_LINE, "_line", TABLE_ACTIVE, KEY(COL_QUEUE, COL_PRIORITY, COL_TURN), \
		.filter = FILTER_STATE_IS, .state = JOB_READY, .states = STATE_BIT(JOB_READY)) \
	X(INDEX_TENANT_LINES, "_tenant_lines", TABLE_ACTIVE, KEY(COL_QUEUE, COL_TENANT_LINE, COL_TURN), \
		.filter = FILTER_STATE_IS, .state = STORED_TENANT_READY, .grouped = true, .states = STATE_BIT(JOB_READY)) \
	X(INDEX_LEASES, "_leases", TABLE_ACTIVE, KEY(COL_QUEUE, COL_LEASE_UNTIL), \
		.filter = FILTER_STATE_IS, .state = JOB_RUNNING, .states = STATE_BIT(JOB_RUNNING)) \
	X(INDEX_DUE, "_due", TABLE_WAITING, KEY(COL_QUEUE, COL_RUN_AT, COL_ID), \
		.filter = FILTER_STATE_IS, .state = JOB_SCHEDULED, .states = STATE_BIT(JOB_SCHEDULED)) \
	X(INDEX_DONE, "_done", TABLE_FINISHED, KEY(COL_QUEUE, COL_FINISHED_AT), \
		.filter = FILTER_STATE_IS_NOT, .state = JOB_DEAD, .states = FINAL_STATES & ~STATE_BIT(JOB_DEAD)) \
	X(INDEX_DEAD, "_dead", TABLE_FINISHED, KEY(COL_QUEUE, COL_FINISHED_AT), \
		.filter = FILTER_STATE_IS, .state = JOB_DEAD, .states = STATE_BIT(JOB_DEAD)) \
	X(INDEX_FOLLOWUPS, "_followups", TABLE_FOLLOWUP, KEY(FOLLOWUP_LIST, FOLLOWUP_TURN)) \
	X(INDEX_KEY_EXPIRY, "_key_expiry", TABLE_KEY, KEY(KEY_QUEUE, KEY_HELD_UNTIL), .filter = FILTER_NOT_NULL) \
	X(INDEX_RATE_EXPIRY, "_rate_expiry", TABLE_RATE, KEY(RATE_QUEUE, RATE_UNTIL)) \
	X(INDEX_CRON_DUE, "_cron_due", TABLE_CRON, KEY(CRON_SCOPE, CRON_DUE_AT, CRON_NAME_HASH)) \
	X(INDEX_SLOT_GROUPS, "_slot_groups", TABLE_SLOT, KEY(SLOT_QUEUE, SLOT_GROUP_HASH, SLOT_TURN), .grouped = true) \
	X(INDEX_TICKETS, "_turn_order", TABLE_TICKET, KEY(TICKET_QUEUE, TICKET_PRIORITY, TICKET_TURN), .filter = FILTER_STATE_IS_NOT, .state = TICKET_PARKED) \
	X(INDEX_PARKED, "_turn_parked", TABLE_TICKET, KEY(TICKET_QUEUE, TICKET_TENANT_HASH, TICKET_TURN), .filter = FILTER_STATE_IS, .state = TICKET_PARKED, .grouped = true) \
	X(INDEX_TICKETS_DUE, "_turn_due", TABLE_TICKET, KEY(TICKET_QUEUE, TICKET_PARKED_UNTIL, TICKET_TURN), .filter = FILTER_NOT_NULL) \
	X(INDEX_TENANT_PAUSES, "_tenant_pauses", TABLE_TENANT, KEY(TENANT_QUEUE, TENANT_PAUSED_UNTIL, TENANT_TIEBREAK), .filter = FILTER_NOT_NULL) \
	/* Without, unless for each value of the second column. */ \
	X(INDEX_ACTIVE_ID, "_active_pkey", TABLE_ACTIVE, KEY(COL_ID), .unique = true) \
	X(INDEX_WAITING_ID, "_waiting_pkey", TABLE_WAITING, KEY(COL_ID), .unique = true) \
	X(INDEX_FINISHED_ID, "_finished_pkey", TABLE_FINISHED, KEY(COL_ID), .unique = true) \
	X(INDEX_ACTIVE_KEYS, "_active_keys", TABLE_ACTIVE, KEY(COL_QUEUE, COL_UNIQUE_KEY, COL_ID), .filter = FILTER_NOT_NULL, .grouped = true) \
	X(INDEX_WAITING_KEYS, "_waiting_keys", TABLE_WAITING, KEY(COL_QUEUE, COL_UNIQUE_KEY, COL_ID), .filter = FILTER_NOT_NULL, .grouped = true) \
	X(INDEX_PAYLOAD_ID, "_payload_pkey", TABLE_PAYLOAD, KEY(PAYLOAD_ID), .unique = true) \
	X(INDEX_KEY, "_key_pkey", TABLE_KEY, KEY(KEY_QUEUE, KEY_NAME, KEY_ID), .unique = true, .grouped = true) \
	X(INDEX_SLOT_ID, "_slot_pkey", TABLE_SLOT, KEY(SLOT_ID), .unique = true) \
	X(INDEX_TENANT_LEASES, "_tenant_leases", TABLE_ACTIVE, KEY(COL_QUEUE, COL_TENANT_HASH, COL_LEASE_UNTIL), .filter = FILTER_NOT_NULL, .grouped = true) \
	X(INDEX_WAITING_TENANTS, "_waiting_tenants", TABLE_WAITING, KEY(COL_QUEUE, COL_TENANT), .filter = FILTER_NOT_NULL) \
	X(INDEX_TICKET_LINES, "_turn_pkey", TABLE_TICKET, KEY(TICKET_QUEUE, TICKET_LINE, TICKET_TURN), .unique = true, .grouped = true) \
	X(INDEX_TENANT, "_tenant_pkey", TABLE_TENANT, KEY(TENANT_QUEUE, TENANT_NAME), .unique = true) \
	X(INDEX_TENANT_RATES, "_tenant_rates", TABLE_TENANT, KEY(TENANT_QUEUE, TENANT_RATE_LIMIT), .filter = FILTER_NOT_NULL) \
	X(INDEX_RATE, "_rate_pkey", TABLE_RATE, KEY(RATE_QUEUE, RATE_TENANT, RATE_ID), .unique = true, .grouped = true) \
	X(INDEX_EDGE, "_edge_pkey", TABLE_EDGE, KEY(EDGE_AFTER_ID, EDGE_ID, EDGE_RANK), .unique = true) \
	X(INDEX_EDGE_RANKS, "_edge_ranks", TABLE_EDGE, KEY(EDGE_ID, EDGE_RANK)) \
	X(INDEX_EDGE_INPUTS, "_edge_inputs", TABLE_EDGE, KEY(EDGE_ID, EDGE_AFTER_ID)) \
	X(INDEX_OUTCOME, "_outcome_pkey", TABLE_OUTCOME, KEY(OUTCOME_ID), .unique = true) \
	X(INDEX_STEP, "_step_pkey", TABLE_STEP, KEY(STEP_ID, STEP_IS_SIGNAL, STEP_NAME), .unique = true) \
	X(INDEX_STEP_ORDER, "_step_order", TABLE_STEP, KEY(STEP_ID, STEP_ORDINAL)) \
	X(INDEX_FOLLOWUP_TURN, "_followup_pkey", TABLE_FOLLOWUP, KEY(FOLLOWUP_TURN), .unique = true) \
	X(INDEX_ACTIVE_CRONS, "_active_crons", TABLE_ACTIVE, KEY(COL_CRON, COL_ID), .filter = FILTER_FIRST_NOT_NULL) \
	X(INDEX_WAITING_CRONS, "_waiting_crons", TABLE_WAITING, KEY(COL_CRON, COL_ID), .filter = FILTER_FIRST_NOT_NULL) \
	X(INDEX_FINISHED_CRONS, "_finished_crons", TABLE_FINISHED, KEY(COL_CRON, COL_ID), .filter = FILTER_FIRST_NOT_NULL) \
	X(INDEX_ACTIVE_CHILDREN, "_active_children", TABLE_ACTIVE, KEY(COL_PARENT), .filter = FILTER_FIRST_NOT_NULL) \
	X(INDEX_WAITING_CHILDREN, "_waiting_children", TABLE_WAITING, KEY(COL_PARENT), .filter = FILTER_FIRST_NOT_NULL) \
	X(INDEX_FINISHED_CHILDREN, "_finished_children", TABLE_FINISHED, KEY(COL_PARENT), .filter = FILTER_FIRST_NOT_NULL) \
	X(INDEX_CRON, "_cron_pkey", TABLE_CRON, KEY(CRON_NAME), .unique = true) \
	X(INDEX_CRON_QUEUE, "_cron_queue", TABLE_CRON, KEY(CRON_QUEUE)) \
	X(INDEX_SUBSCRIPTION, "_subscription_pkey", TABLE_SUBSCRIPTION, KEY(SUBSCRIPTION_TOPIC, SUBSCRIPTION_QUEUE), .unique = true) \
	X(INDEX_SUBSCRIPTION_QUEUE, "_subscription_queue", TABLE_SUBSCRIPTION, KEY(SUBSCRIPTION_QUEUE)) \
	X(INDEX_MOVED_SUBSCRIPTION, "_moved_subscription_pkey", TABLE_MOVED_SUBSCRIPTION, \
		KEY(MOVED_SUBSCRIPTION_TOPIC, MOVED_SUBSCRIPTION_QUEUE), .unique = true) \
	X(INDEX_HANDLER, "_handler_pkey", TABLE_HANDLER, KEY(HANDLER_QUEUE), .unique = true) \
	X(INDEX_HANDLER_ERROR, "_handler_error_pkey", TABLE_HANDLER_ERROR, KEY(HANDLER_ERROR_QUEUE, HANDLER_ERROR_RANK), .unique = true) \
	X(INDEX_WEBHOOK, "_webhook_pkey", TABLE_WEBHOOK, KEY(WEBHOOK_QUEUE, WEBHOOK_TENANT), .unique = true) \
	X(INDEX_SQS_QUEUE, "_sqs_queue_pkey", TABLE_SQS_QUEUE, KEY(SQS_QUEUE_QUEUE), .unique = true) \
	X(INDEX_SQS_ATTEMPT, "_sqs_attempt_pkey", TABLE_SQS_ATTEMPT, KEY(SQS_ATTEMPT_QUEUE, SQS_ATTEMPT_ATTEMPT_ID), .unique = true) \
	X(INDEX_SQS_MOVE_QUEUE, "_sqs_move_queue", TABLE_SQS_MOVE, KEY(SQS_MOVE_QUEUE)) \
	X(INDEX_AUDIT, "_audit_pkey", TABLE_AUDIT, KEY(AUDIT_QUEUE, AUDIT_AT, AUDIT_XID), .unique = true) \
	X(INDEX_AUDIT_AT, "_audit_at", TABLE_AUDIT, KEY(AUDIT_AT)) \
	X(INDEX_QUEUE, "_queue_pkey", TABLE_QUEUE, KEY(0), .unique = true) \
	X(INDEX_HISTORY, "_history_pkey", TABLE_HISTORY, KEY(HISTORY_QUEUE, HISTORY_SECONDS, HISTORY_AT, HISTORY_ID), .unique = true) \
	X(INDEX_GRANT, "_grant_pkey", TABLE_GRANT, KEY(GRANT_IS_PREFIX, GRANT_QUEUE, GRANT_ROLE, GRANT_ACCESS), .unique = true) \
	X(INDEX_TOKEN, "_token_hash", TABLE_TOKEN, KEY(TOKEN_HASH), .unique = true) \
	X(INDEX_SQS_KEY, "_sqs_key_pkey", TABLE_SQS_KEY, KEY(SQS_KEY_ID), .unique = true)
/* clang-format on */

#endif /* ERRAND_TABLES_H */
