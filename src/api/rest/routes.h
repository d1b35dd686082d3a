/*
 * routes.h
 *	  The handlers of the /v1 routes, and of /metrics.
 */
#ifndef ERRAND_ROUTES_H
#define ERRAND_ROUTES_H

#include "api/rest/api.h"
#include "metrics/metrics.h"

/* route_jobs.c */
extern RouteHandler route_enqueue;
extern BundleHandler route_enqueue_bundle;
extern RouteHandler route_get_job;
extern RouteHandler route_change_job;
extern RouteHandler route_cancel;
extern RouteHandler route_retry;
extern RouteHandler route_cancel_by_key;

/* route_payloads.c */
extern RouteHandler route_enqueue_payload;

/* route_listing.c */
extern RouteHandler route_list_jobs;
extern int page_limit(const char *text); /* the query's "limit", or NULL */
extern int64 page_room(void);			 /* how many bytes a page may take */

/* route_tenants.c */
extern RouteHandler route_list_tenants;
extern RouteHandler route_configure_tenant;
extern RouteHandler route_purge_tenant;

/* route_repair.c */
extern RouteHandler route_retry_jobs;
extern RouteHandler route_cancel_jobs;
extern RouteHandler route_delete_jobs;
extern RouteHandler route_move_jobs;
extern RouteHandler route_fail_jobs;
extern RouteHandler route_redrive;
extern RouteHandler route_run_cron;

/* route_claims.c */
extern RouteHandler route_claim;
extern BundleHandler route_claim_bundle;
extern RouteHandler route_claim_any;
extern RouteHandler route_complete;
extern RouteHandler route_complete_many;
extern RouteHandler route_fail;
extern RouteHandler route_release;
extern RouteHandler route_extend;

/* route_workflows.c */
extern RouteHandler route_checkpoint;
extern RouteHandler route_suspend;
extern RouteHandler route_signal;
extern RouteHandler route_signal_by_key;
extern RouteHandler route_inputs;
extern RouteHandler route_steps;

/* route_admin.c */
extern RouteHandler route_list_queues;
extern RouteHandler route_get_queue;
extern RouteHandler route_configure_queue;
extern RouteHandler route_drop_queue;
extern RouteHandler route_pause_queue;
extern RouteHandler route_resume_queue;
extern RouteHandler route_purge_queue;
extern RouteHandler route_retry_dead;
extern RouteHandler route_list_crons;
extern RouteHandler route_set_cron;
extern RouteHandler route_drop_cron;
extern RouteHandler route_pause_cron;
extern RouteHandler route_resume_cron;
extern RouteHandler route_list_workers;
extern RouteHandler route_list_handlers;

/* Replies with all that the current user can see of a public view. */
extern void reply_view(Request *request, const char *name, const char *query);

/* route_topics.c */
extern RouteHandler route_publish;
extern RouteHandler route_list_subscriptions;
extern RouteHandler route_subscribe;
extern RouteHandler route_unsubscribe;

/* route_metrics.c.  readable_metrics() raises if no queue is readable. */
extern RouteHandler route_prometheus;
extern Metrics *readable_metrics(void);

/* api.c.  The name of the token of the request that is running. */
extern const char *api_token_name(void);

#endif /* ERRAND_ROUTES_H */
