\echo Use "ALTER EXTENSION errand UPDATE" to load this file. \quit
