-- R1. Ends the leases that still stand, and returns the indexes of those that someone waits for.
-- ARGV: token, then for each key what to do and an entry. What to do is a lifetime in ms for that entry,
-- 'delete', or 'release', which leaves the old entry.
local entries = redis.call('MGET', unpack(KEYS))
local awaited = {}
for i, key in ipairs(KEYS) do
  local entry, action = entries[i], ARGV[2 * i]
  if token_of(entry) == ARGV[1] then
    if is_awaited(entry) then
      awaited[#awaited + 1] = i - 1
    end
    if action == 'release' and holds_answer(entry) then
      redis.call('SETRANGE', key, LEASE_OFFSET, string.rep('\0', 17))
    elseif action == 'release' or action == 'delete' then
      redis.call('DEL', key)
    else
      redis.call('SET', key, ARGV[2 * i + 1], 'PX', action)
    end
  end
end
return awaited
