-- Extends the leases that still stand. It never makes one (R1).
-- ARGV: token, lease in ms.
for _, key in ipairs(KEYS) do
  if token_of(redis.call('GETRANGE', key, 0, 42)) == ARGV[1] then
    redis.call('SETRANGE', key, LEASE_OFFSET + 8, struct.pack('>d', now + ARGV[2]))
    redis.call('PEXPIRE', key, ARGV[2], 'GT')
  end
end
return 0
