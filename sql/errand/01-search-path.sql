-- An administrator may have let other roles create objects in schema errand.
-- With it off the path, no operator or function of theirs can be taken for a
-- built-in one.  The server restores the setting when the script ends.
SET LOCAL search_path = pg_catalog, pg_temp;
