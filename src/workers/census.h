/*
 * census.h
 *	  The worker that counts a large database's jobs, once.
 */
#ifndef ERRAND_WORKERS_CENSUS_H
#define ERRAND_WORKERS_CENSUS_H

/* A CensusDelegate. */
extern bool census_launch(bool crowded);

extern PGDLLEXPORT void errand_census_main(Datum arg);

#endif /* ERRAND_WORKERS_CENSUS_H */
