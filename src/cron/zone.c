/*
 * zone.c
 *	  Finding a schedule's time zone by name.
 *
 * pg_tzset also takes POSIX rules, to which "FOO3" is a zone and "UTC+3" lies
 * three hours *behind* UTC.  Only names from the zone database pass here.
 */
#include "postgres.h"

#include "nodes/pg_list.h"
#include "utils/memutils.h"

#include "compat.h"
#include "cron/cron.h"
#include "util/check.h"

/*
 * Is this a name in the zone database?  Listing that reads every file in it,
 * so a process keeps the few names that it could mistake for POSIX rules:
 * those with a digit, such as "Etc/GMT-3".
 */
static bool
is_numbered_zone(const char *name)
{
	static List *numbered = NIL;

	if (numbered == NIL)
	{
		pg_tzenum *zones = pg_tzenumerate_start();
		List *found = NIL;
		pg_tz *zone;

		while ((zone = pg_tzenumerate_next(zones)) != NULL)
		{
			const char *listed = pg_get_timezone_name(zone);

			if (strpbrk(listed, "0123456789") != NULL)
			{
				MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

				found = lappend(found, pstrdup(listed));
				MemoryContextSwitchTo(caller);
			}
		}
		pg_tzenumerate_end(zones);
		numbered = found;
	}

	foreach_ptr (const char, known, numbered)
	{
		if (pg_strcasecmp(known, name) == 0)
			return true;
	}
	return false;
}

/* The zone of this name, in any letter case.  Raises if there is none. */
pg_tz *
cron_find_zone(const char *name)
{
	pg_tz *zone = NULL;

	/* Every POSIX rule has an offset, and so a digit. */
	if (strpbrk(name, "0123456789") == NULL || is_numbered_zone(name))
		zone = pg_tzset(name);

	if (zone == NULL || !pg_tz_acceptable(zone))
		raise_invalid(
			errmsg("timezone \"%s\" is not a known time zone", name),
			errhint(
				"Use a name from pg_timezone_names, such as \"Europe/Paris\" or \"UTC\", "
				"rather than an offset or an abbreviation."));
	return zone;
}
