-- Counts the union of the HyperLogLogs KEYS[2..], for the days from number ARGV[1] on. KEYS[1] is the set of days
-- that had visitors. Returns {count, 0}, or {0, the position from 1 of the last such day whose key was lost}.
for i = #KEYS, 2, -1 do
  local day = ARGV[1] + i - 2
  local gone = redis.call('EXISTS', KEYS[i]) == 0 and redis.call('SISMEMBER', KEYS[1], day) == 1
  if gone or redis.call('SISMEMBER', KEYS[1], 'lost:' .. day) == 1 then
    return { 0, i - 1 }
  end
end
return { redis.call('PFCOUNT', unpack(KEYS, 2)), 0 }
