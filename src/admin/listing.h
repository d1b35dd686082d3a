/*
 * listing.h
 *	  Which queues exist.  admin.h has queue_names(), which lists them all.
 */
#ifndef ERRAND_LISTING_H
#define ERRAND_LISTING_H

#include "nodes/pg_list.h"

extern List *queue_names_among(List *candidates);

#endif /* ERRAND_LISTING_H */
