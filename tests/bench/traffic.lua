-- For wrk with one thread: sends the lines of one file in turn, and keeps each distinct reply in another, to be checked
-- after the clock has stopped.
local requests, last, seen, replies = {}, 0, {}, nil

function init(arguments)
    for body in io.lines(arguments[1]) do
        table.insert(requests, wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body))
    end
    replies = assert(io.open(arguments[2], "wb"))
end

function request()
    last = last % #requests + 1
    return requests[last]
end

function response(status, headers, body)
    if not seen[body] then
        seen[body] = true
        replies:write(body, "\0")
        replies:flush()
    end
end

function done(summary, latency)
    local errors = summary.errors
    print(string.format('{"requests": %d, "failures": %d, "rate": %f, "p99_ms": %f}', summary.requests,
        errors.connect + errors.read + errors.write + errors.status + errors.timeout,
        summary.requests / summary.duration * 1e6, latency:percentile(99) / 1e3))
end
