/*
 * schema.c
 *	  The tables and indexes that the library reads and writes directly.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "errand.h"
#include "store/schema.h"
#include "store/settings.h"

#define REQUIRED_COLUMN(constant, name, kind) \
	{#name, KIND_##kind(SQL_TYPE), true},
#define OPTIONAL_COLUMN(constant, name, kind, ...) \
	{#name, KIND_##kind(SQL_TYPE), false},
#define SETTING_COLUMN(constant, name, type, ...) {#name, type##OID, false},

/* clang-format off */
static const ColumnDefinition job_columns[] = {
	JOB_COLUMNS(REQUIRED_COLUMN, OPTIONAL_COLUMN, OPTIONAL_COLUMN)
};

static const ColumnDefinition payload_columns[] = {
	[PAYLOAD_ID] = {"id", INT8OID, true},
	[PAYLOAD_VALUE] = {"payload", JSONBOID, true},
};

static const ColumnDefinition key_columns[] = {
	[KEY_QUEUE] = {"queue", TEXTOID, true},
	[KEY_NAME] = {"unique_key", TEXTOID, true},
	[KEY_ID] = {"id", INT8OID, true},
	[KEY_HELD_UNTIL] = {"held_until", TIMESTAMPTZOID, false},
	[KEY_TOPIC] = {"topic", TEXTOID, false},
};

static const ColumnDefinition slot_columns[] = {
	[SLOT_ID] = {"id", INT8OID, true},
	[SLOT_TURN] = {"turn", INT8OID, true},
	[SLOT_QUEUE] = {"queue", TEXTOID, true},
	[SLOT_GROUP_KEY] = {"group_key", TEXTOID, true},
	[SLOT_GROUP_HASH] = {"group_hash", INT8OID, false},
	[SLOT_FOLLOWER] = {"follower", BOOLOID, true},
};

static const ColumnDefinition cron_columns[] = {
	[CRON_NAME] = {"name", TEXTOID, true},
	[CRON_SPEC] = {"spec", TEXTOID, true},
	[CRON_TIMEZONE] = {"timezone", TEXTOID, true},
	[CRON_QUEUE] = {"queue", TEXTOID, true},
	[CRON_PAYLOAD] = {"payload", JSONBOID, true},
	[CRON_PRIORITY] = {"priority", INT8OID, true},
	[CRON_MISSED] = {"missed", TEXTOID, true},
	[CRON_OVERLAP] = {"overlap", BOOLOID, true},
	[CRON_MAX_ATTEMPTS] = {"max_attempts", INT4OID, false},
	[CRON_NEXT_RUN_AT] = {"next_run_at", TIMESTAMPTZOID, false},
	[CRON_LAST_RUN_AT] = {"last_run_at", TIMESTAMPTZOID, false},
	[CRON_LAST_JOB_ID] = {"last_job_id", INT8OID, false},
	[CRON_LAST_ERROR] = {"last_error", TEXTOID, false},
	[CRON_RETRY_AT] = {"retry_at", TIMESTAMPTZOID, false},
	[CRON_SCOPE] = {"scope", TEXTOID, false},
	[CRON_DUE_AT] = {"due_at", TIMESTAMPTZOID, false},
	[CRON_NAME_HASH] = {"name_hash", INT8OID, false},
	[CRON_TIMEOUT] = {"timeout", INTERVALOID, false},
	[CRON_TENANT] = {"tenant", TEXTOID, false},
};

static const ColumnDefinition turn_columns[] = {
	[TURN_LINE] = {"line", INT8OID, true},
	[TURN_PRIORITY] = {"priority", INT8OID, true},
	[TURN_NUMBER] = {"turn", INT8OID, true},
	[TURN_TENANT_HASH] = {"tenant_hash", INT8OID, true},
	[TURN_QUEUE] = {"queue", TEXTOID, true},
	[TURN_TENANT] = {"tenant", TEXTOID, true},
	[TURN_STATE] = {"state", CHAROID, true},
};

static const ColumnDefinition tenant_columns[] = {
	[TENANT_QUEUE] = {"queue", TEXTOID, true},
	[TENANT_NAME] = {"tenant", TEXTOID, true},
	[TENANT_MAX_RUNNING] = {"max_running", INT4OID, false},
	[TENANT_RATE_LIMIT] = {"rate_limit", INT4OID, false},
	[TENANT_PAUSED] = {"paused", BOOLOID, false},
};

static const ColumnDefinition rate_columns[] = {
	[RATE_QUEUE] = {"queue", TEXTOID, true},
	[RATE_TENANT] = {"tenant", TEXTOID, true},
	[RATE_ID] = {"id", INT8OID, true},
	[RATE_COVERS] = {"covers", INT8OID, true},
	[RATE_UNTIL] = {"until", TIMESTAMPTZOID, true},
	[RATE_CLAIMS] = {"claims", INT8ARRAYOID, true},
	[RATE_MADE_BY] = {"made_by", TIMESTAMPTZARRAYOID, true},
};

static const ColumnDefinition subscription_columns[] = {
	[SUBSCRIPTION_TOPIC] = {"topic", TEXTOID, true},
	[SUBSCRIPTION_QUEUE] = {"queue", TEXTOID, true},
	[SUBSCRIPTION_FILTER] = {"filter", TEXTOID, false},
	[SUBSCRIPTION_ROLE] = {"role", REGROLEOID, false},
	[SUBSCRIPTION_PATH] = {"path", JSONPATHOID, false},
	[SUBSCRIPTION_FLAW] = {"flaw", TEXTOID, false},
};

static const ColumnDefinition edge_columns[] = {
	[EDGE_ID] = {"id", INT8OID, true},
	[EDGE_AFTER_ID] = {"after_id", INT8OID, true},
	[EDGE_RANK] = {"rank", INT8OID, true},
};

static const ColumnDefinition outcome_columns[] = {
	[OUTCOME_ID] = {"id", INT8OID, true},
	[OUTCOME_STATE] = {"state", CHAROID, true},
	[OUTCOME_QUEUE] = {"queue", TEXTOID, true},
	[OUTCOME_RESULT] = {"result", JSONBOID, false},
	[OUTCOME_LAST_ERROR] = {"last_error", TEXTOID, false},
};

static const ColumnDefinition step_columns[] = {
	[STEP_ID] = {"id", INT8OID, true},
	[STEP_IS_SIGNAL] = {"is_signal", BOOLOID, true},
	[STEP_NAME] = {"name", TEXTOID, true},
	[STEP_ORDINAL] = {"ordinal", INT8OID, true},
	[STEP_AT] = {"at", TIMESTAMPTZOID, true},
	[STEP_VALUE] = {"value", JSONBOID, true},
};

static const ColumnDefinition followup_columns[] = {
	[FOLLOWUP_ID] = {"id", INT8OID, true},
	[FOLLOWUP_TURN] = {"turn", INT8OID, true},
	[FOLLOWUP_FIRST] = {"first", INT8OID, true},
	[FOLLOWUP_LAST] = {"last", INT8OID, true},
	[FOLLOWUP_KIND] = {"kind", CHAROID, true},
	[FOLLOWUP_LIST] = {"queue", TEXTOID, true},
	[FOLLOWUP_FOR_QUEUE] = {"for_queue", TEXTOID, false},
	[FOLLOWUP_UNIQUE_KEY] = {"unique_key", TEXTOID, false},
};

static const ColumnDefinition handler_columns[] = {
	[HANDLER_QUEUE] = {"queue", TEXTOID, true},
	[HANDLER_COMMAND] = {"command", TEXTOID, true},
	[HANDLER_ROLE] = {"role", REGROLEOID, true},
	[HANDLER_CONCURRENCY] = {"concurrency", INT4OID, true},
	[HANDLER_SIGNATURE] = {"signature", BYTEAOID, true},
	[HANDLER_LAST_ERROR] = {"last_error", TEXTOID, false},
	[HANDLER_NEEDS_LOGIN] = {"needs_login", BOOLOID, false},
	[HANDLER_NEEDS_ACCESS_OF] = {"needs_access_of", REGROLEOID, false},
	[HANDLER_DOUBTED_WRITER] = {"doubted_writer", TEXTOID, false},
};

static const ColumnDefinition handler_error_columns[] = {
	[HANDLER_ERROR_QUEUE] = {"queue", TEXTOID, true},
	[HANDLER_ERROR_RANK] = {"rank", INT8OID, true},
	[HANDLER_ERROR_TEXT] = {"error", TEXTOID, true},
};

static const ColumnDefinition sqs_queue_columns[] = {
	{"queue", TEXTOID, true}, {"attributes", JSONBOID, true}, {"tags", JSONBOID, true},
	{"created_at", TIMESTAMPTZOID, true}, {"modified_at", TIMESTAMPTZOID, true},
};

static const ColumnDefinition sqs_attempt_columns[] = {
	{"queue", TEXTOID, true}, {"attempt_id", TEXTOID, true},
	{"received_at", TIMESTAMPTZOID, true}, {"leases", TEXTOID, true},
};

static const ColumnDefinition sqs_move_columns[] = {
	{"handle", TEXTOID, true}, {"queue", TEXTOID, true}, {"destination", TEXTOID, false},
	{"allowed", TEXTARRAYOID, true}, {"rate", INT4OID, false}, {"status", TEXTOID, true},
	{"failure", TEXTOID, false}, {"to_move", INT8OID, true}, {"moved", INT8OID, true},
	{"started_at", TIMESTAMPTZOID, true}, {"next_at", TIMESTAMPTZOID, true},
};

static const ColumnDefinition queue_columns[] = {
	{"queue", TEXTOID, true},
	QUEUE_SETTINGS(SETTING_COLUMN)
};

static const ColumnDefinition grant_columns[] = {
	[GRANT_IS_PREFIX] = {"is_prefix", BOOLOID, true},
	[GRANT_QUEUE] = {"queue", TEXTOID, true},
	[GRANT_ROLE] = {"role", REGROLEOID, true},
	[GRANT_ACCESS] = {"access", TEXTOID, true},
};

StaticAssertDecl(lengthof(cron_columns) <= MAX_TABLE_COLUMNS, "a Row must hold a cron");
StaticAssertDecl(lengthof(queue_columns) <= MAX_TABLE_COLUMNS, "a Row must hold a queue's settings");

#define COLUMNS(array) array, lengthof(array)

const TableDefinition table_definitions[NUM_TABLES] = {
	[TABLE_ACTIVE] = {"_active", COLUMNS(job_columns), {"sound", "state", "written"}},
	[TABLE_WAITING] = {"_waiting", COLUMNS(job_columns), {"sound", "state", "written"}},
	[TABLE_FINISHED] = {"_finished", COLUMNS(job_columns), {"sound", "state", "written"}},
	[TABLE_PAYLOAD] = {"_payload", COLUMNS(payload_columns), {"_payload_id_check"}},
	[TABLE_KEY] = {"_key", COLUMNS(key_columns), {"_key_queue_check", "_key_id_check", "_key_held_until_check"}},
	[TABLE_SLOT] = {"_slot", COLUMNS(slot_columns), {"_slot_turn_check", "_slot_queue_check", "_slot_check"}},
	[TABLE_CRON] = {"_cron", COLUMNS(cron_columns), {"_cron_queue_check", "_cron_missed_check", "_cron_max_attempts_check",
		"_cron_next_run_at_check", "_cron_last_run_at_check", "_cron_last_job_id_check", "_cron_retry_at_check", "_cron_last_job_id_check1"}},
	[TABLE_TURN] = {"_turn", COLUMNS(turn_columns), {"sound", "written"}},
	[TABLE_TENANT] = {"_tenant", COLUMNS(tenant_columns), {"sound", "written"}},
	[TABLE_RATE] = {"_rate", COLUMNS(rate_columns), {"sound", "written"}},
	[TABLE_SUBSCRIPTION] = {"_subscription", COLUMNS(subscription_columns), {"_subscription_topic_check", "_subscription_queue_check", "_subscription_check"}},
	[TABLE_EDGE] = {"_edge", COLUMNS(edge_columns), {"written"}},
	[TABLE_OUTCOME] = {"_outcome", COLUMNS(outcome_columns), {"sound", "written"}},
	[TABLE_STEP] = {"_step", COLUMNS(step_columns), {"sound", "written"}},
	[TABLE_FOLLOWUP] = {"_followup", COLUMNS(followup_columns), {"sound", "written"}},
	[TABLE_HANDLER] = {"_handler", COLUMNS(handler_columns), {"_handler_queue_check", "_handler_concurrency_check", "_handler_check",
		"_handler_writer_check"}},
	[TABLE_HANDLER_ERROR] = {"_handler_error", COLUMNS(handler_error_columns), {"_handler_error_check"}},
	[TABLE_SQS_QUEUE] = {"_sqs_queue", COLUMNS(sqs_queue_columns), {"_sqs_queue_attributes_check", "_sqs_queue_tags_check", "_sqs_queue_check"}},
	[TABLE_SQS_ATTEMPT] = {"_sqs_attempt", COLUMNS(sqs_attempt_columns), {"_sqs_attempt_check"}},
	[TABLE_SQS_MOVE] = {"_sqs_move", COLUMNS(sqs_move_columns), {"_sqs_move_rate_check", "_sqs_move_to_move_check", "_sqs_move_moved_check",
		"_sqs_move_next_at_check", "_sqs_move_check"}},
	[TABLE_QUEUE] = {"_queue", COLUMNS(queue_columns), {"_queue_queue_check", "_queue_dead_letter_queue_check", "_queue_check"}},
	[TABLE_GRANT] = {"_grant", COLUMNS(grant_columns), {"_grant_access_check", "_grant_check"}},
};

const IndexDefinition index_definitions[NUM_INDEXES] = {
	[INDEX_LINE] = {"_line", TABLE_ACTIVE, 3, {COL_QUEUE, COL_PRIORITY, COL_TURN}, FILTER_STATE_IS, JOB_READY, false, false, STATE_BIT(JOB_READY)},
	[INDEX_LEASES] = {"_leases", TABLE_ACTIVE, 2, {COL_QUEUE, COL_LEASE_UNTIL}, FILTER_STATE_IS, JOB_RUNNING, false, false, STATE_BIT(JOB_RUNNING)},
	[INDEX_DUE] = {"_due", TABLE_WAITING, 3, {COL_QUEUE, COL_RUN_AT, COL_ID}, FILTER_STATE_IS, JOB_SCHEDULED, false, false, STATE_BIT(JOB_SCHEDULED)},
	[INDEX_BLOCKED] = {"_blocked", TABLE_WAITING, 3, {COL_QUEUE, COL_GROUP_HASH, COL_TURN}, FILTER_STATE_IS, JOB_BLOCKED, false, true, STATE_BIT(JOB_BLOCKED)},
	[INDEX_AWAITING] = {"_awaiting", TABLE_WAITING, 3, {COL_QUEUE, COL_WAKE_AT, COL_ID}, FILTER_STATE_IS, STORED_AWAITING, false, false, STATE_BIT(JOB_BLOCKED)},
	[INDEX_FOLLOWUPS] = {"_followups", TABLE_FOLLOWUP, 2, {FOLLOWUP_LIST, FOLLOWUP_TURN}, FILTER_NONE, 0, false, false, 0},
	[INDEX_DONE] = {"_done", TABLE_FINISHED, 2, {COL_QUEUE, COL_FINISHED_AT}, FILTER_STATE_IS_NOT, JOB_DEAD, false, false, FINAL_STATES & ~STATE_BIT(JOB_DEAD)},
	[INDEX_DEAD] = {"_dead", TABLE_FINISHED, 2, {COL_QUEUE, COL_FINISHED_AT}, FILTER_STATE_IS, JOB_DEAD, false, false, STATE_BIT(JOB_DEAD)},
	[INDEX_KEY_EXPIRY] = {"_key_expiry", TABLE_KEY, 2, {KEY_QUEUE, KEY_HELD_UNTIL}, FILTER_NOT_NULL, 0, false, false, 0},
	[INDEX_SLOT_GROUPS] = {"_slot_groups", TABLE_SLOT, 3, {SLOT_QUEUE, SLOT_GROUP_HASH, SLOT_TURN}, FILTER_NONE, 0, false, true, 0},
	[INDEX_TENANT_LINES] = {"_tenant_lines", TABLE_ACTIVE, 3, {COL_QUEUE, COL_TENANT_LINE, COL_TURN}, FILTER_STATE_IS, STORED_TENANT_READY, false, true, STATE_BIT(JOB_READY)},
	[INDEX_TURNS] = {"_turn_order", TABLE_TURN, 3, {TURN_QUEUE, TURN_PRIORITY, TURN_NUMBER}, FILTER_STATE_IS_NOT, TURN_PARKED, false, false, 0},
	[INDEX_PARKED] = {"_turn_parked", TABLE_TURN, 3, {TURN_QUEUE, TURN_TENANT_HASH, TURN_NUMBER}, FILTER_STATE_IS, TURN_PARKED, false, true, 0},
	[INDEX_ACTIVE_ID] = {"_active_pkey", TABLE_ACTIVE, 1, {COL_ID}, FILTER_NONE, 0, true, false, 0},
	[INDEX_WAITING_ID] = {"_waiting_pkey", TABLE_WAITING, 1, {COL_ID}, FILTER_NONE, 0, true, false, 0},
	[INDEX_FINISHED_ID] = {"_finished_pkey", TABLE_FINISHED, 1, {COL_ID}, FILTER_NONE, 0, true, false, 0},
	[INDEX_ACTIVE_KEYS] = {"_active_keys", TABLE_ACTIVE, 3, {COL_QUEUE, COL_UNIQUE_KEY, COL_ID}, FILTER_NOT_NULL, 0, false, true, 0},
	[INDEX_WAITING_KEYS] = {"_waiting_keys", TABLE_WAITING, 3, {COL_QUEUE, COL_UNIQUE_KEY, COL_ID}, FILTER_NOT_NULL, 0, false, true, 0},
	[INDEX_PAYLOAD_ID] = {"_payload_pkey", TABLE_PAYLOAD, 1, {PAYLOAD_ID}, FILTER_NONE, 0, true, false, 0},
	[INDEX_KEY] = {"_key_pkey", TABLE_KEY, 3, {KEY_QUEUE, KEY_NAME, KEY_ID}, FILTER_NONE, 0, true, true, 0},
	[INDEX_SLOT_ID] = {"_slot_pkey", TABLE_SLOT, 1, {SLOT_ID}, FILTER_NONE, 0, true, false, 0},
	[INDEX_TENANT_LEASES] = {"_tenant_leases", TABLE_ACTIVE, 3, {COL_QUEUE, COL_TENANT_HASH, COL_LEASE_UNTIL}, FILTER_NOT_NULL, 0, false, true, 0},
	[INDEX_WAITING_TENANTS] = {"_waiting_tenants", TABLE_WAITING, 2, {COL_QUEUE, COL_TENANT}, FILTER_NOT_NULL, 0, false, false, 0},
	[INDEX_TURN_LINES] = {"_turn_pkey", TABLE_TURN, 3, {TURN_QUEUE, TURN_LINE, TURN_NUMBER}, FILTER_NONE, 0, true, true, 0},
	[INDEX_TENANT] = {"_tenant_pkey", TABLE_TENANT, 2, {TENANT_QUEUE, TENANT_NAME}, FILTER_NONE, 0, true, false, 0},
	[INDEX_RATE] = {"_rate_pkey", TABLE_RATE, 3, {RATE_QUEUE, RATE_TENANT, RATE_ID}, FILTER_NONE, 0, true, true, 0},
	[INDEX_RATE_EXPIRY] = {"_rate_expiry", TABLE_RATE, 2, {RATE_QUEUE, RATE_UNTIL}, FILTER_NONE, 0, false, false, 0},
	[INDEX_SUBSCRIPTION] = {"_subscription_pkey", TABLE_SUBSCRIPTION, 2, {SUBSCRIPTION_TOPIC, SUBSCRIPTION_QUEUE}, FILTER_NONE, 0, true, false, 0},
	[INDEX_SUBSCRIPTION_QUEUE] = {"_subscription_queue", TABLE_SUBSCRIPTION, 1, {SUBSCRIPTION_QUEUE}, FILTER_NONE, 0, false, false, 0},
	[INDEX_EDGE] = {"_edge_pkey", TABLE_EDGE, 3, {EDGE_AFTER_ID, EDGE_ID, EDGE_RANK}, FILTER_NONE, 0, true, false, 0},
	[INDEX_EDGE_RANKS] = {"_edge_ranks", TABLE_EDGE, 2, {EDGE_ID, EDGE_RANK}, FILTER_NONE, 0, false, false, 0},
	[INDEX_EDGE_INPUTS] = {"_edge_inputs", TABLE_EDGE, 2, {EDGE_ID, EDGE_AFTER_ID}, FILTER_NONE, 0, false, false, 0},
	[INDEX_OUTCOME] = {"_outcome_pkey", TABLE_OUTCOME, 1, {OUTCOME_ID}, FILTER_NONE, 0, true, false, 0},
	[INDEX_STEP] = {"_step_pkey", TABLE_STEP, 3, {STEP_ID, STEP_IS_SIGNAL, STEP_NAME}, FILTER_NONE, 0, true, false, 0},
	[INDEX_STEP_ORDER] = {"_step_order", TABLE_STEP, 2, {STEP_ID, STEP_ORDINAL}, FILTER_NONE, 0, false, false, 0},
	[INDEX_FOLLOWUP_TURN] = {"_followup_pkey", TABLE_FOLLOWUP, 1, {FOLLOWUP_TURN}, FILTER_NONE, 0, true, false, 0},
	[INDEX_HANDLER] = {"_handler_pkey", TABLE_HANDLER, 1, {HANDLER_QUEUE}, FILTER_NONE, 0, true, false, 0},
	[INDEX_HANDLER_ERROR] = {"_handler_error_pkey", TABLE_HANDLER_ERROR, 2, {HANDLER_ERROR_QUEUE, HANDLER_ERROR_RANK}, FILTER_NONE, 0, true, false, 0},
	[INDEX_SQS_QUEUE] = {"_sqs_queue_pkey", TABLE_SQS_QUEUE, 1, {0}, FILTER_NONE, 0, true, false, 0},
	[INDEX_SQS_ATTEMPT] = {"_sqs_attempt_pkey", TABLE_SQS_ATTEMPT, 2, {0, 1}, FILTER_NONE, 0, true, false, 0},
	[INDEX_SQS_MOVE_QUEUE] = {"_sqs_move_queue", TABLE_SQS_MOVE, 1, {SQS_MOVE_QUEUE}, FILTER_NONE, 0, false, false, 0},
	[INDEX_QUEUE] = {"_queue_pkey", TABLE_QUEUE, 1, {0}, FILTER_NONE, 0, true, false, 0},
	[INDEX_GRANT] = {"_grant_pkey", TABLE_GRANT, 4, {GRANT_IS_PREFIX, GRANT_QUEUE, GRANT_ROLE, GRANT_ACCESS}, FILTER_NONE, 0, true, false, 0},
	[INDEX_CRON_DUE] = {"_cron_due", TABLE_CRON, 3, {CRON_SCOPE, CRON_DUE_AT, CRON_NAME_HASH}, FILTER_NONE, 0, false, false, 0},
	[INDEX_CRON] = {"_cron_pkey", TABLE_CRON, 1, {CRON_NAME}, FILTER_NONE, 0, true, false, 0},
	[INDEX_CRON_QUEUE] = {"_cron_queue", TABLE_CRON, 1, {CRON_QUEUE}, FILTER_NONE, 0, false, false, 0},
};
/* clang-format on */
