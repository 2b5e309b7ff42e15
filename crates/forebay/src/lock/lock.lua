#!lua flags=allow-oom
-- Every step of a lock. Each is safe to run twice.
--
-- KEYS[1] is a hash that many locks share: 'token' is the last fencing token given, and each lock in use has a field.
-- Returns {whether the claim holds the lock, token, ms until the holders expire, a grant for the caller's process}.
local key = KEYS[1]
local step, field, id, channels = ARGV[1], ARGV[2], ARGV[3], ARGV[4]

local time = redis.call('TIME')
local micros = time[1] * 1000000 + time[2]
local now = math.floor(micros / 1000)

-- An entry is a claim's id, its owner, when it expires, its lease, and the round of asking that wrote it. The id
-- starts with the name of its process. Holders and waiters are each a string of entries.
local ENTRY, WIDTH, NOBODY = '>c32c16ddd', 72, string.rep('\0', 16)

-- The horizon is a time by which every entry has expired.
local horizon, token, holders, waiters = 0, 0, '', ''
local record, counter, format = unpack(redis.call('HMGET', key, field, 'token', 'format'))
if format and format ~= '1' then
  return redis.error_reply('ERR the locks have the format ' .. format .. ': upgrade this node')
end
if record then
  horizon, token, holders, waiters = cmsgpack.unpack(record)
end

-- Puts `entry` in the place of the caller's, or at the end.
local function replace(list, entry)
  local at = string.find(list, id, 1, true)
  if not at then
    return list .. entry
  end
  return string.sub(list, 1, at - 1) .. entry .. string.sub(list, at + WIDTH)
end

local function own_entry(life)
  horizon = math.max(horizon, now + life)
  return struct.pack(ENTRY, id, ARGV[6], now + life, tonumber(ARGV[7]), tonumber(ARGV[8]))
end

-- The clock outlasts a lost counter, and the counter a clock that steps back. ARGV[5] is the caller's highest token.
local minted = false
local function next_token()
  token, minted = math.max(micros, (counter or 0) + 1, ARGV[5] + 1), true
end

-- The hash has no TTL, so that no volatile-* policy evicts a held lock. New locks clear out abandoned ones instead.
local function sweep()
  local sample = redis.call('HRANDFIELD', key, 16, 'WITHVALUES')
  for i = 1, #sample, 2 do
    if string.find(sample[i], ':', 1, true) and select(2, cmsgpack.unpack_one(sample[i + 1])) <= now then
      redis.call('HDEL', key, sample[i])
    end
  end
end

local grant, notice = '', nil

-- Gives a free lock to the first waiter that is alive. It holds no longer than its place would have lasted, so one
-- that froze is soon passed over.
local function hand_over()
  local at = 1
  while holders == '' and at < #waiters do
    local heir, owner, expiry, lease, round = struct.unpack(ENTRY, waiters, at)
    at = at + WIDTH
    local process = string.sub(heir, 1, 16)
    local channel = channels .. process
    local ours = process == string.sub(id, 1, 16)
    -- PUBLISH counts its listeners too, but only after telling those on other nodes that they hold the lock.
    local listening = not ours and (redis.pcall('PUBSUB', 'NUMSUB', channel)[2] or 0) > 0
    if expiry > now and (ours or listening or not redis.acl_check_cmd('PUBLISH', channel, '')) then
      next_token()
      holders = struct.pack(ENTRY, heir, owner, math.min(expiry, now + lease), lease, round)
      local message = string.format('%s %d %d', heir, round, token)
      if ours and step == 'release' then
        grant = message
      elseif heir ~= id then
        notice = { channel, message }
      end
    end
  end
  waiters = string.sub(waiters, at)
end

local live = ''
for at = 1, #holders, WIDTH do
  if select(3, struct.unpack(ENTRY, holders, at)) > now then
    live = live .. string.sub(holders, at, at + WIDTH - 1)
  end
end
holders = live

local holds = string.find(holders, id, 1, true) ~= nil
if step == 'release' then
  holders = replace(holders, '')
  if not holds then
    waiters = replace(waiters, '')
  end
  hand_over()
elseif step == 'renew' then
  if holds then
    holders = replace(holders, own_entry(ARGV[7]))
  end
else
  hand_over()
  if holders == '' then
    next_token()
    if token % 8 == 0 then
      sweep()
    end
  end
  local owner = ARGV[6]
  holds = holders == '' or string.find(holders, id, 1, true) ~= nil
    or (owner ~= NOBODY and owner == select(2, struct.unpack(ENTRY, holders)))
  if holds then
    holders, waiters = replace(holders, own_entry(ARGV[7])), replace(waiters, '')
  elseif ARGV[9] ~= '0' then
    waiters = replace(waiters, own_entry(ARGV[9]))
  end
end

local expiry = now
for at = 1, #holders, WIDTH do
  expiry = math.max(expiry, (select(3, struct.unpack(ENTRY, holders, at))))
end
if holders ~= '' or waiters ~= '' then
  record = cmsgpack.pack(horizon, token, holders, waiters)
  if minted then
    redis.call('HSET', key, field, record, 'token', string.format('%d', token))
  else
    redis.call('HSET', key, field, record)
  end
elseif record then
  redis.call('HDEL', key, field)
end
if notice then
  redis.pcall('PUBLISH', notice[1], notice[2])
end
return { holds and 1 or 0, token, expiry - now, grant }
