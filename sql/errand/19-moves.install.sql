-- What a shard stores while a queue moves.  52-moves.sql explains it.

-- A queue that is leaving this shard.
CREATE TABLE errand._departure (
	queue text COLLATE "C" PRIMARY KEY,
	id uuid NOT NULL DEFAULT gen_random_uuid(),
	target text COLLATE "C" NOT NULL,	-- the router's name for that shard
	stage text COLLATE "C" NOT NULL CHECK (stage IN ('batches', 'running', 'closed', 'packed')),
	stretches bigint[] NOT NULL,		-- of its turns: see src/moves/arrival.c
	oldest timestamptz,					-- when the oldest job with a turn was enqueued
	packed bigint NOT NULL DEFAULT 0,	-- the last parcel's number
	CHECK (errand._written(NULL))
) USING heap;

-- Another shard's departure, whose jobs are coming here.
CREATE TABLE errand._arrival (
	departure uuid PRIMARY KEY,
	queue text COLLATE "C" NOT NULL,
	stretches bigint[] NOT NULL,
	first_stretch bigint NOT NULL,
	prevails boolean NOT NULL,			-- it was the queue's home, so its settings win
	joins boolean NOT NULL,				-- it meets jobs from another part
	received bigint NOT NULL DEFAULT 0,	-- the last parcel that is here,
	unpacked bigint NOT NULL DEFAULT 0,	-- and the last whose rows are in their tables
	CHECK (errand._written(NULL))
) USING heap;

-- Rows on their way: taken from their tables here, or not yet put in them.
CREATE TABLE errand._parcel (
	departure uuid,
	number bigint,
	is_last boolean NOT NULL,			-- of those that were packed in one transaction
	ids bigint[],						-- of its jobs, on the source
	lines text[] NOT NULL,				-- see src/moves/moves.h
	PRIMARY KEY (departure, number),
	CHECK (errand._written(NULL))
) USING heap;

-- They are read once, so compressing them would only lengthen the pause.
ALTER TABLE errand._parcel ALTER ids SET STORAGE EXTERNAL, ALTER lines SET STORAGE EXTERNAL;

SELECT pg_catalog.pg_extension_config_dump('errand._departure', '');
SELECT pg_catalog.pg_extension_config_dump('errand._arrival', '');
SELECT pg_catalog.pg_extension_config_dump('errand._parcel', '');
GRANT SELECT, INSERT ON errand._departure, errand._arrival, errand._parcel TO pg_database_owner;
