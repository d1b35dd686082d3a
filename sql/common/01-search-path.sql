-- An administrator may have let other roles create objects in schema errand, or in
-- PL/Proxy's.  With those off the path, no operator or function of theirs can be
-- taken for a built-in one, and the server writes every other name with its schema.
-- It restores the setting when the script ends.
SET LOCAL search_path = pg_catalog, pg_temp;
