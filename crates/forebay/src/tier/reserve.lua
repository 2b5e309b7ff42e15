-- Takes a key's lease for a writer. It has lapsed from the start, so it holds nobody up: a reader or another writer
-- simply takes it over, and then the writer stores nothing.
-- ARGV: stamp, token, how long to keep it in ms. Returns the time.
local lease = ARGV[2] .. struct.pack('>d', 0)
if is_stamped(redis.call('GETRANGE', KEYS[1], 0, 42), ARGV[1]) then
  redis.call('SETRANGE', KEYS[1], LEASE_OFFSET, lease)
else
  redis.call('SET', KEYS[1], bare_lease(ARGV[1], lease), 'PX', ARGV[3])
end
return now
