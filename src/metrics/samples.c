/*-------------------------------------------------------------------------
 *
 * samples.c
 *	  The metrics as named samples, for both errand.metrics and /metrics.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/float.h"

#include "compat.h"
#include "metrics/metrics.h"
#include "store/job.h"

const char *const event_names[NUM_STATS_EVENTS] = {
	"enqueued", "claimed", "completed", "failed", "lapsed"};

static const Family event_families[NUM_STATS_EVENTS] = {
	{"errand_jobs_enqueued_total", "counter", "Jobs created."},
	{"errand_jobs_claimed_total", "counter", "Jobs handed to a consumer."},
	{"errand_jobs_completed_total", "counter", "Jobs completed."},
	{"errand_jobs_failed_total", "counter", "Attempts reported as failed."},
	{"errand_jobs_lapsed_total", "counter", "Leases that ran out."}};

static const Family depth = {"errand_jobs", "gauge", "Jobs in each state."};
static const Family oldest_ready = {
	"errand_oldest_ready_age_seconds", "gauge",
	"Time since the oldest ready job fell due, or 0 if none is ready."};
static const Family paused = {"errand_queue_paused", "gauge",
							  "Whether the queue is paused."};
static const Family waiters = {"errand_waiters", "gauge",
							   "Consumers that are waiting for a job."};
static const Family claim_wait = {"errand_claim_wait_seconds", "histogram",
								  "Time from falling due to being claimed."};
static const Family lateness = {
	"errand_scheduler_lateness_seconds", "histogram",
	"Time from falling due to being made ready, for each batch."};
static const Family scheduler_running = {"errand_scheduler_running", "gauge",
										 "Whether the scheduler is at work."};
static const Family snapshot_seconds = {
	"errand_oldest_snapshot_age_seconds", "gauge",
	"Age of the database's oldest transaction that holds back vacuum."};
static const Family snapshot_transactions = {
	"errand_oldest_snapshot_age_transactions", "gauge",
	"Transactions since the oldest snapshot, with standbys' and slots'."};
static const Family depths_known = {
	"errand_depths_known", "gauge",
	"Whether errand_jobs is present: 0 while the jobs are being counted."};
static const Family crowded = {
	"errand_max_queues_exceeded", "gauge",
	"Whether some queue has no counters, for want of errand.max_queues."};

typedef struct Sink
{
	SampleReader reader;
	void *arg;
} Sink;

static void
emit(const Sink *sink, const Family *family, const char *queue, double value)
{
	Sample sample = {family, "", queue, NULL, NULL, value};

	sink->reader(&sample, sink->arg);
}

static void
emit_depths(const Sink *sink, const QueueStats *stats)
{
	Sample sample = {&depth, "", stats->queue, NULL, NULL, 0};

	for (int i = 0; i < NUM_DEPTHS; i++)
	{
		sample.state = state_name(depth_states[i]);
		sample.value = (double) stats->depths[i];
		sink->reader(&sample, sink->arg);
	}
}

static void
emit_histogram(const Sink *sink, const Family *family, const char *queue,
			   const Histogram *histogram)
{
	double le;
	Sample sample = {family, "_bucket", queue, NULL, &le, 0};

	for (int i = 0; i < NUM_BUCKETS; i++)
	{
		le = i < NUM_BUCKETS - 1 ? (double) bucket_limits[i] / USECS_PER_SEC
								 : get_float8_infinity();
		sample.value += (double) histogram->buckets[i];
		sink->reader(&sample, sink->arg);
	}
	sample.le = NULL;
	sample.suffix = "_count";
	sink->reader(&sample, sink->arg);
	sample.suffix = "_sum";
	sample.value = histogram->usecs / USECS_PER_SEC;
	sink->reader(&sample, sink->arg);
}

static void
emit_queue(const Sink *sink, const Family *family, const QueueMetrics *queue)
{
	const Counters *counters = &queue->stats.counters;
	const char *name = queue->stats.queue;

	if (family == &depth)
		emit_depths(sink, &queue->stats);
	else if (family == &oldest_ready)
		emit(sink, family, name, queue->oldest_ready_age);
	else if (family == &paused)
		emit(sink, family, name, queue->paused);
	else if (family == &waiters)
		emit(sink, family, name, queue->waiters);
	else if (queue->has_counters && family == &claim_wait)
		emit_histogram(sink, family, name, &counters->wait);
	else if (queue->has_counters)
		emit(sink, family, name,
			 (double) counters->events[family - event_families]);
}

static void
emit_queues(const Sink *sink, const Family *family, const Metrics *metrics)
{
	foreach_ptr (const QueueMetrics, queue, metrics->queues)
		emit_queue(sink, family, queue);
}

void
metrics_samples(const Metrics *metrics, SampleReader reader, void *arg)
{
	Sink sink = {reader, arg};

	if (metrics->depths_known)
		emit_queues(&sink, &depth, metrics);
	if (metrics->ages_known)
		emit_queues(&sink, &oldest_ready, metrics);
	emit_queues(&sink, &paused, metrics);
	emit_queues(&sink, &waiters, metrics);
	for (int i = 0; i < NUM_STATS_EVENTS; i++)
		emit_queues(&sink, &event_families[i], metrics);
	emit_queues(&sink, &claim_wait, metrics);

	emit_histogram(&sink, &lateness, NULL, &metrics->lateness);
	emit(&sink, &scheduler_running, NULL, metrics->scheduler_running);
	emit(&sink, &snapshot_seconds, NULL, metrics->snapshot_seconds);
	emit(&sink, &snapshot_transactions, NULL,
		 (double) metrics->snapshot_transactions);
	emit(&sink, &depths_known, NULL, metrics->depths_known);
	emit(&sink, &crowded, NULL, metrics->crowded);
}
