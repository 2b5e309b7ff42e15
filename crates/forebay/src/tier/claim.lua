-- R1. For each key: gives its entry if that will do, else takes its lease, else says who has it.
-- ARGV: stamp, token, lease in ms, the greatest age of an entry in ms, then for each key the TTL that it must have left.
local HIT, HELD, GRANTED = 1, 2, 3
local stamp, lease_ms, max_age = ARGV[1], ARGV[3], tonumber(ARGV[4])
local lease = ARGV[2] .. struct.pack('>d', now + lease_ms)
local bare = bare_lease(stamp, lease)
local replies = { now }

local function claim(key, entry, margin)
  if not is_stamped(entry, stamp) then
    redis.call('SET', key, bare, 'PX', lease_ms)
    return GRANTED
  end
  local loaded_at, expires = struct.unpack('>dd', entry, 11)
  if holds_answer(entry) and expires > now + margin and math.abs(now - loaded_at) < max_age then
    return { HIT, entry }
  end
  local lease_ends = struct.unpack('>d', entry, 35)
  if lease_ends > now then
    redis.call('SETRANGE', key, LEASE_OFFSET + 16, '\1')
    return { HELD, token_of(entry), lease_ends - now }
  end
  -- Whoever waited for the lapsed lease is still waiting.
  redis.call('SETRANGE', key, LEASE_OFFSET, lease)
  redis.call('PEXPIRE', key, lease_ms, 'GT')
  return { GRANTED, entry }
end

for i, key in ipairs(KEYS) do
  local entry = redis.call('SET', key, bare, 'NX', 'GET', 'PX', lease_ms)
  replies[i + 1] = entry and claim(key, entry, ARGV[4 + i]) or GRANTED
end
return replies
