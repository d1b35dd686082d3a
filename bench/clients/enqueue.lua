-- For wrk: posts the body given after the URL, as fast as replies come.

function init(args)
   wrk.method = "POST"
   wrk.body = args[1]
end

function done(summary)
   local e = summary.errors
   print(string.format("replies %d microseconds %d errors %d", summary.requests,
      summary.duration, e.connect + e.read + e.write + e.status))
end
