-- Adds visitors ARGV[4..] to the HyperLogLog KEYS[2] of day ARGV[1], and notes that day in the set KEYS[1].
-- ARGV[2] and ARGV[3] are the seconds that the two keys must live at least.
if redis.call('EXISTS', KEYS[2]) == 0 and redis.call('SISMEMBER', KEYS[1], ARGV[1]) == 1 then
  -- The day's key was evicted, and the new one will count too few.
  redis.call('SADD', KEYS[1], 'lost:' .. ARGV[1])
end
redis.call('PFADD', KEYS[2], unpack(ARGV, 4))
redis.call('SADD', KEYS[1], ARGV[1])
for i = 1, 2 do
  if redis.call('TTL', KEYS[i]) < tonumber(ARGV[i + 1]) then
    redis.call('EXPIRE', KEYS[i], ARGV[i + 1])
  end
end
