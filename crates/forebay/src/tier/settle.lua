-- R1. Ends the leases that still stand, and returns a byte for each key: 0 if its lease was gone, 1 if it stood,
-- and 2 if someone also waits for it.
-- ARGV: token, then for each key what to do and an entry. What to do is a lifetime in ms for that entry,
-- 'delete', or 'release', which leaves the old entry.
local entries = redis.call('MGET', unpack(KEYS))
local outcomes = {}
for i, key in ipairs(KEYS) do
  local entry, action = entries[i], ARGV[2 * i]
  outcomes[i] = 0
  if token_of(entry) == ARGV[1] then
    outcomes[i] = is_awaited(entry) and 2 or 1
    if action == 'release' and holds_answer(entry) then
      redis.call('SETRANGE', key, LEASE_OFFSET, string.rep('\0', 17))
    elseif action == 'release' or action == 'delete' then
      redis.call('DEL', key)
    else
      redis.call('SET', key, ARGV[2 * i + 1], 'PX', action)
    end
  end
end
return string.char(unpack(outcomes))
