-- It has gained an argument.
DROP FUNCTION errand._shard_to_write(text);
