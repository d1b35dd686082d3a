-- Roles in errand's tables.  Every column that names one has the type errand._role,
-- and that is all that keeps a dropped role's rows from applying to another.
--
-- It is a regrole that travels only by name.  A dropped role has nothing left but
-- its number, which in another cluster may be anyone's.  So a number is read as 0,
-- which is no role.
CREATE TYPE errand._role;

CREATE FUNCTION errand._role_in(cstring) RETURNS errand._role
	LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'errand_role_in';
CREATE FUNCTION errand._role_out(errand._role) RETURNS cstring
	LANGUAGE internal STABLE STRICT PARALLEL SAFE AS 'regroleout';
CREATE FUNCTION errand._role_receive(internal) RETURNS errand._role
	LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'errand_role_receive';
CREATE FUNCTION errand._role_send(errand._role) RETURNS bytea
	LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'errand_role_send';

CREATE TYPE errand._role (
	INPUT = errand._role_in, OUTPUT = errand._role_out,
	RECEIVE = errand._role_receive, SEND = errand._role_send,
	LIKE = regrole, CATEGORY = 'N');

CREATE CAST (errand._role AS oid) WITHOUT FUNCTION AS IMPLICIT;
CREATE CAST (errand._role AS regrole) WITHOUT FUNCTION AS IMPLICIT;
CREATE CAST (oid AS errand._role) WITHOUT FUNCTION AS ASSIGNMENT;
CREATE CAST (regrole AS errand._role) WITHOUT FUNCTION AS ASSIGNMENT;

-- In this cluster too, a new role may one day get the number.  So after DROP ROLE the
-- scheduler deletes that role's grants, and sets it to 0 in the other rows, whose
-- views then say that it was dropped.  Returns false if a row was locked.
CREATE OR REPLACE FUNCTION errand._forget_dropped_roles() RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
	place record;
	dropped text;
	any_left boolean;
	done boolean := true;
BEGIN
	FOR place IN
		SELECT c.oid::regclass AS relation, a.attname
		FROM pg_depend d
		JOIN pg_class c ON c.oid = d.objid
		JOIN pg_attribute a ON (a.attrelid, a.attnum) = (d.objid, d.objsubid)
		WHERE (d.classid, d.refclassid, d.refobjid)
				= ('pg_class'::regclass, 'pg_type'::regclass, 'errand._role'::regtype)
			AND c.relnamespace = 'errand'::regnamespace AND c.relkind = 'r'
	LOOP
		dropped := format('SELECT ctid FROM %1$s t WHERE t.%2$I <> 0::oid'
			' AND NOT EXISTS (SELECT FROM pg_roles r WHERE r.oid = t.%2$I)',
			place.relation, place.attname);
		EXECUTE format('SELECT EXISTS (%s)', dropped) INTO any_left;
		CONTINUE WHEN NOT any_left;

		EXECUTE format(
			CASE place.relation WHEN 'errand._grant'::regclass
				THEN 'DELETE FROM %1$s' ELSE 'UPDATE %1$s SET %2$I = 0::oid' END
			|| ' WHERE ctid = ANY (ARRAY(%3$s FOR UPDATE SKIP LOCKED))',
			place.relation, place.attname, dropped);
		EXECUTE format('SELECT EXISTS (%s)', dropped) INTO any_left;
		done := done AND NOT any_left;
	END LOOP;
	RETURN done;
END
$$;
