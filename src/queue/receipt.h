/*
 * receipt.h
 *	  The text of a receipt.
 */
#ifndef ERRAND_RECEIPT_H
#define ERRAND_RECEIPT_H

#include "store/job.h"

/* For a job that was just claimed.  text holds RECEIPT_LENGTH + 1 bytes. */
extern void receipt_format(const Job *job, char *text);

#endif /* ERRAND_RECEIPT_H */
