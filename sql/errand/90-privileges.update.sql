-- Only for objects that are new in this version.

GRANT EXECUTE ON FUNCTION errand._listed_queues, errand._last_claim_at, errand._held_up_by
	TO PUBLIC;
