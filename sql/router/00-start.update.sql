\echo Use "ALTER EXTENSION errand_router UPDATE" to load this file. \quit
