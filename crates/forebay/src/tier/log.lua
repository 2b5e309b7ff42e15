#!lua flags=allow-oom
-- What the log's scripts share. They run on a full Redis too, since they are what keeps caches right.
-- KEYS: the log, and a hash of its incarnation, the primary that it was begun on, and the caches' epochs.
--
-- An entry's id is the log's incarnation and a number that counts up by one, so a reader can see any gap (R5).
local LOG, STATE = KEYS[1], KEYS[2]
local LENGTH = 8192

local function now()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- Returns the incarnation. It begins a new one if the log was lost, or if this is another primary, which may have
-- lost any write: then the epochs go too (R8).
local function open()
  local primary = string.match(redis.call('INFO', 'replication'), 'master_replid:(%x+)')
  local state = redis.call('HMGET', STATE, 'primary', 'log')
  if state[1] ~= primary then
    redis.call('DEL', STATE, LOG)
  elseif redis.call('EXISTS', LOG) == 1 then
    return state[2]
  end
  local incarnation = string.format('%d', math.max(now(), (state[2] or 0) + 1))
  redis.call('HSET', STATE, 'primary', primary, 'log', incarnation)
  redis.call('XADD', LOG, incarnation .. '-0', 'start', '')
  return incarnation
end

local function append(kind, body)
  local incarnation = redis.call('HGET', STATE, 'log')
  return incarnation and redis.call('XADD', LOG, 'NOMKSTREAM', 'MAXLEN', '~', LENGTH, incarnation .. '-*', kind, body)
    or redis.call('XADD', LOG, open() .. '-*', kind, body)
end
