-- The steps of one cache's write queue. ARGV: the step, then its arguments. entry.rs describes an entry.
-- STATE: a hash of the format, the queue's id, the primary that gave it, counts, and why writes were refused.
-- ENTRIES: a hash from number to entry, holding the numbers above `head`, up to `tail`.
-- INDEX: a sorted set of each entry's key and number, in lexical order. ASIDE: refused entries, scored by number.
local STATE, ENTRIES, INDEX, ASIDE = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local FORMAT, BODY = '1', 41

local state = redis.call('HMGET', STATE, 'format', 'head', 'tail', 'bytes', 'primary', 'id', 'replicated')
if state[1] and state[1] ~= FORMAT then
  return redis.error_reply('ERR the write queue has the format ' .. state[1] .. ': upgrade this node')
end
local head, tail, bytes = tonumber(state[2] or 0), tonumber(state[3] or 0), tonumber(state[4] or 0)
local primary, id, replicated = state[5], state[6], state[7] == '1'

-- Part of the queue was evicted or erased. What is left is of no use, and the numbers start again under a new id.
if (redis.call('EXISTS', ENTRIES) == 1) ~= (tail > head) then
  redis.call('DEL', STATE, ENTRIES, INDEX, ASIDE)
  head, tail, bytes, primary = 0, 0, 0, false
end

local function hex(number)
  return string.format('%012x', number)
end

local function now()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

local function is_in(queue, entry)
  return entry and string.sub(entry, 13, 28) == queue
end

-- Lua's stack holds only so many arguments.
local function call_in_runs(command, key, values, from)
  for first = from or 1, #values, 1000 do
    redis.call(command, key, unpack(values, first, math.min(first + 999, #values)))
  end
end

-- Another primary may have lost writes that a flusher has applied, and would issue their numbers again: so it takes
-- `fresh` as its id. Returns whether a replica is attached, and notes that one has been.
local function open(fresh)
  local info = redis.call('INFO', 'replication')
  local this, attached = string.match(info, 'master_replid:(%x+)'), string.find(info, 'state=online', 1, true)
  if this ~= primary then
    -- A replica that was promoted may go on alone. A primary that restarted may not: it may be about to be replaced.
    replicated = replicated and string.match(info, 'master_replid2:(%x+)') ~= primary
    primary, id = this, fresh
  end
  replicated = replicated or attached ~= nil
  redis.call('HSET', STATE, 'format', FORMAT, 'primary', primary, 'id', id, 'replicated', replicated and 1 or 0)
  return attached
end

local function append(bodies)
  local stamp, fields, members = id .. hex(now()), {}, {}
  for i, body in ipairs(bodies) do
    local number = hex(tail + i)
    local high, low = string.byte(body, 2, 3)
    fields[2 * i - 1], fields[2 * i] = number, number .. stamp .. body
    members[2 * i - 1], members[2 * i] = '0', string.sub(body, 2, 3 + high * 256 + low) .. number
    bytes = bytes + #fields[2 * i]
  end
  call_in_runs('HSET', ENTRIES, fields)
  call_in_runs('ZADD', INDEX, members)
  tail = tail + #bodies
  redis.call('HSET', STATE, 'tail', tail, 'bytes', bytes)
end

-- Takes the entries whose numbers are in ARGV, from `from` on, out of those set aside.
local function take_aside(from)
  -- Checked before anything moves: in the queue, an entry that cannot be read would hold up all behind it.
  for i = from, #ARGV do
    local entry = redis.call('ZRANGEBYSCORE', ASIDE, ARGV[i], ARGV[i])[1]
    if entry and string.byte(entry, BODY) ~= tonumber(FORMAT) then
      error(redis.error_reply('ERR the write ' .. ARGV[i] .. ' has another format: upgrade this node'))
    end
  end
  local taken = {}
  for i = from, #ARGV do
    local entry = redis.call('ZRANGEBYSCORE', ASIDE, ARGV[i], ARGV[i])[1]
    if entry then
      redis.call('ZREM', ASIDE, entry)
      redis.call('HDEL', STATE, 'why:' .. ARGV[i])
      bytes = bytes - #entry
      redis.call('HSET', STATE, 'bytes', bytes)
      taken[#taken + 1] = entry
    end
  end
  return taken
end

local steps = {}

-- ARGV: a fresh id; when a replica is needed (always, if-any, never); the most entries; the most bytes; the bodies.
-- Returns how many were taken, or -1 for want of a replica, and whether this primary has had one.
function steps.push()
  local attached = open(ARGV[2])
  if not attached and (ARGV[3] == 'always' or ARGV[3] == 'if-any' and replicated) then
    return { -1, 1 }
  end
  local room, space, bodies = ARGV[4] - (tail - head) - redis.call('ZCARD', ASIDE), ARGV[5] - bytes, {}
  for i = 6, #ARGV do
    if #bodies >= room or space <= 0 then
      break
    end
    bodies[i - 5], space = ARGV[i], space - #ARGV[i]
  end
  append(bodies)
  return { #bodies, replicated and 1 or 0 }
end

-- ARGV: the number to start after; the most entries; about the most bytes.
function steps.page()
  local after = math.max(head, ARGV[2] + 0)
  local last, space, page = math.min(tail, after + ARGV[3]), ARGV[4] + 0, {}
  while after < last and space > 0 do
    local numbers = {}
    for i = 1, math.min(16, last - after) do
      numbers[i] = hex(after + i)
    end
    for _, entry in ipairs(redis.call('HMGET', ENTRIES, unpack(numbers))) do
      page[#page + 1], space = entry, space - #entry
    end
    after = after + #numbers
  end
  return page
end

-- ARGV: the most entries and about the most bytes in all; each key's prefix in the index.
-- Returns for each key its entries, or past those limits only the number of its last.
function steps.pending()
  local room, space, pending = ARGV[2] + 0, ARGV[3] + 0, {}
  for i = 4, #ARGV do
    local low, high, entries = '[' .. ARGV[i], '(' .. ARGV[i] .. 'g', {}
    for _, member in ipairs(redis.call('ZRANGEBYLEX', INDEX, low, high, 'LIMIT', 0, room + 1)) do
      if room == 0 or space <= 0 then
        entries = tonumber(string.sub(redis.call('ZREVRANGEBYLEX', INDEX, high, low, 'LIMIT', 0, 1)[1], -12), 16)
        break
      end
      entries[#entries + 1] = redis.call('HGET', ENTRIES, string.sub(member, -12))
      room, space = room - 1, space - #entries[#entries]
    end
    pending[i - 3] = entries
  end
  return pending
end

-- ARGV: the id and the bytes of some entries, and their members in the index. Drops them if they are the first.
function steps.trim()
  local numbers = {}
  for i = 4, #ARGV do
    numbers[i - 3] = string.sub(ARGV[i], -12)
  end
  if numbers[1] == hex(head + 1) and is_in(ARGV[2], redis.call('HGET', ENTRIES, numbers[#numbers])) then
    call_in_runs('HDEL', ENTRIES, numbers)
    call_in_runs('ZREM', INDEX, ARGV, 4)
    redis.call('HSET', STATE, 'head', head + #numbers, 'bytes', bytes - ARGV[3])
  end
  return 0
end

-- ARGV: the id and the number of a refused entry, and why if that is known. Copies it aside, once.
-- It always writes, so that a WAIT after it covers the copy whoever made it.
function steps.refuse()
  local queue, number, why = ARGV[2], ARGV[3], ARGV[4]
  local entry = redis.call('HGET', ENTRIES, hex(number))
  redis.call('HDEL', STATE, 'touched')
  redis.call('HSET', STATE, 'touched', 1)
  if is_in(queue, entry) and redis.call('HGET', STATE, 'refused') ~= queue .. number then
    redis.call('ZADD', ASIDE, number, entry)
    redis.call('HSET', STATE, 'refused', queue .. number, 'bytes', bytes + #entry)
  end
  if why ~= '' and is_in(queue, redis.call('ZRANGEBYSCORE', ASIDE, number, number)[1]) then
    redis.call('HSET', STATE, 'why:' .. number, why)
  end
  return replicated and 1 or 0
end

-- ARGV: the number to start after; the most entries. Returns entries that were set aside, and why each was.
function steps.list()
  local entries, whys = redis.call('ZRANGEBYSCORE', ASIDE, '(' .. ARGV[2], '+inf', 'LIMIT', 0, ARGV[3]), {}
  for i, entry in ipairs(entries) do
    whys[i] = redis.call('HGET', STATE, string.format('why:%d', tonumber(string.sub(entry, 1, 12), 16)))
  end
  return { entries, whys }
end

-- ARGV: a fresh id; numbers. Moves those entries from aside to the end of the queue, and returns them.
function steps.retry()
  open(ARGV[2])
  local entries, bodies = take_aside(3), {}
  for i, entry in ipairs(entries) do
    bodies[i] = string.sub(entry, BODY)
  end
  append(bodies)
  return entries
end

-- ARGV: numbers. Returns how many of them had been set aside.
function steps.drop()
  return #take_aside(2)
end

-- Returns the head, the tail, how many are set aside, and the age of the oldest entry in ms.
function steps.status()
  local oldest = redis.call('HGET', ENTRIES, hex(head + 1))
  local age = oldest and math.max(0, now() - tonumber(string.sub(oldest, 29, 40), 16)) or 0
  return { head, tail, redis.call('ZCARD', ASIDE), age }
end

return steps[ARGV[1]]()
