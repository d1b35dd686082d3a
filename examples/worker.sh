#!/bin/sh
# A worker made of curl and jq. It runs a command for each job, with the payload
# on its standard input. The command's output is the job's result, or if it
# exits with an error, the error. A job with no output is completed by the next
# claim, so it takes one request and one commit.
#
#   ERRAND_URL=http://127.0.0.1:8432 ERRAND_TOKEN=errand_... \
#       sh worker.sh greetings jq -er '"Hello, " + .name'
#
# jq before 1.7 rounds integers beyond 2^53.
set -eu

: "${ERRAND_URL:?}" "${ERRAND_TOKEN:?}" "${2:?usage: worker.sh QUEUE COMMAND...}"
queue=$(jq -rn --arg name "$1" '$name | @uri')
shift

# The token goes by a descriptor, to keep it out of the process list.
post() {
    curl --silent --show-error --fail-with-body --max-time 60 \
        --header @/dev/fd/3 --data-binary @- "$ERRAND_URL/v1/$1" 3<<HEADER
Authorization: Bearer $ERRAND_TOKEN
HEADER
}

finished=
while :; do
    # This returns as soon as there is a job. The command has the lease to finish.
    if ! reply=$(echo "{\"complete\": [$finished]}" |
        post "queues/$queue/claim?wait=30&lease=300"); then
        printf '%s\n' "$reply" >&2
        sleep 1
        continue
    fi
    finished=
    receipt=$(printf %s "$reply" | jq -r '.jobs[0].receipt // empty')
    [ -n "$receipt" ] || continue

    if ! output=$(printf %s "$reply" | jq -c '.jobs[0].payload' | "$@" 2>&1); then
        verb=fail field=error
    elif [ -n "$output" ]; then
        verb=complete field=result
    else
        finished=\"$receipt\"
        continue
    fi
    # If this fails, the job comes back when its lease lapses.
    printf %s "$output" | jq -Rs "{$field: .}" | post "receipts/$receipt/$verb" || :
    echo
done
