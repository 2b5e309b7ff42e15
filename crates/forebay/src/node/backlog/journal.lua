-- KEYS: the journal, and a mark that some node is acting on it. ARGV: a verb, a time, and members.
local JOURNAL, BUSY = KEYS[1], KEYS[2]
local verb, time = ARGV[1], tonumber(ARGV[2])
local PAGE, BUSY_MS, KEEP_MS = 1024, 2000, 30 * 24 * 3600 * 1000

-- The members are due at `time`, or later if they were already.
if verb == 'add' then
  for i = 3, #ARGV do
    redis.call('ZADD', JOURNAL, 'GT', ARGV[2], ARGV[i])
  end
  redis.call('PEXPIRE', JOURNAL, KEEP_MS)

-- Claims members that were due by `time`. The reply also has how long it is until there may be more.
elseif verb == 'overdue' then
  local first = redis.call('ZRANGE', JOURNAL, 0, 0, 'WITHSCORES')[2]
  if not first then
    return {{}, false}
  end
  local wait = math.max(tonumber(first) - time, redis.call('PTTL', BUSY))
  if wait > 0 then
    return {{}, wait}
  end
  redis.call('SET', BUSY, 1, 'PX', BUSY_MS)
  return {redis.call('ZRANGE', JOURNAL, '-inf', ARGV[2], 'BYSCORE', 'LIMIT', 0, PAGE), 0}

elseif verb == 'busy' then
  redis.call('SET', BUSY, 1, 'PX', BUSY_MS)

-- A member that is due after `time` was added again, and stays.
elseif verb == 'strike' then
  for i = 3, #ARGV do
    local due = redis.call('ZSCORE', JOURNAL, ARGV[i])
    if due and tonumber(due) <= time then
      redis.call('ZREM', JOURNAL, ARGV[i])
    end
  end
  redis.call('DEL', BUSY)
end
