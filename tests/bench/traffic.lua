-- For wrk with one thread: sends the lines of one file in turn, and keeps each distinct reply in another, to be checked
-- after the clock has stopped.
local ffi = require("ffi")
ffi.cdef("struct timespec { long seconds, nanoseconds; }; int clock_gettime(int, struct timespec *);")

-- The rate leaves out the time in which queues fill. Otherwise a server that batches would lose its last batch.
local RAMP_SECONDS, CLOCK_MONOTONIC = 0.3, 1
local requests, last, seen, replies, sender = {}, 0, {}, nil, nil
local clock = ffi.new("struct timespec")

local function now()
    ffi.C.clock_gettime(CLOCK_MONOTONIC, clock)
    return tonumber(clock.seconds) + tonumber(clock.nanoseconds) / 1e9
end

function setup(thread)
    sender = thread
end

function init(arguments)
    for body in io.lines(arguments[1]) do
        table.insert(requests, wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body))
    end
    replies = assert(io.open(arguments[2], "wb"))
    counted, count_from = 0, now() + RAMP_SECONDS
end

function request()
    last = last % #requests + 1
    return requests[last]
end

function response(status, headers, body)
    if counted > 0 or now() > count_from then
        counted = counted + 1
    end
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
        sender:get("counted") / (now() - sender:get("count_from")), latency:percentile(99) / 1e3))
end
