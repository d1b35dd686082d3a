-- Only for objects that are new in this version.

GRANT EXECUTE ON FUNCTION errand._listed_queues TO PUBLIC;
