-- Sets, adds to or removes one member's score, and applies the cap; or clears. Scores are stored negated, so that the
-- best comes first and ties are in the order of their names.
--
-- The reserve has the totals of members below the cap, once the board has been added to. The notes are 'cap', 'added',
-- and 'dropped' if the cap has ever thrown a score away.
-- Returns {outcome, stored score, rank from 0 or -1}.
local MAX_RESERVE = 1000000
local step, member, score = ARGV[1], ARGV[2], tonumber(ARGV[3])
if step == 'clear' then
  return redis.call('UNLINK', board, reserve, notes)
end
local stored_cap, added, dropped = unpack(redis.call('HMGET', notes, 'cap', 'added', 'dropped'))
local cap = tonumber(step ~= 'remove' and ARGV[4] or stored_cap)

-- As a count of millionths, if that is exact and has at most the 15 digits that a double always keeps.
local function millionths(number)
  local count = math.floor(number * 1e6 + 0.5)
  return math.abs(count) < 1e15 and count / 1e6 == number and count
end

-- Adds as decimals where it can, so that 0.1 and 0.2 make 0.3. Gives nothing if the sum would be rounded.
local function exact_sum(a, b)
  local x, y = millionths(a), millionths(b)
  if x and y then
    return (x + y) / 1e6
  end
  local sum = a + b
  return math.abs(sum) <= 2 ^ 53 and sum - a == b and sum - b == a and sum
end

local function move(pop, from, to, count)
  while count > 0 do
    local moved = redis.call(pop, from, math.min(count, 1000))
    for i = 1, #moved, 2 do
      redis.call('ZADD', to, moved[i + 1], moved[i])
    end
    count = #moved > 0 and count - #moved / 2 or 0
  end
end

local before = redis.call('ZSCORE', board, member) or redis.call('ZSCORE', reserve, member)
if step == 'add' then
  if dropped and not before then
    return { 'unknown', '0', -1 }
  end
  score = exact_sum(tonumber(before) or 0, score)
  if not score then
    return { 'inexact', '0', -1 }
  end
end
local text = string.format('%.17g', score)

-- A full Redis refuses only a script's first write, and only if that can take memory. So ZADD goes before ZREM.
if step == 'remove' then
  redis.call('ZREM', board, member)
else
  redis.call('ZADD', board, text, member)
  if ARGV[4] and ARGV[4] ~= stored_cap then
    redis.call('HSET', notes, 'cap', ARGV[4])
  end
  if step == 'add' and not added then
    added = redis.call('HSET', notes, 'added', 1)
  end
end

if cap then
  redis.call('ZREM', reserve, member)
  -- One more than fits, since the best of the reserve may now beat the member.
  move('ZPOPMIN', reserve, board, cap + 1 - redis.call('ZCARD', board))
  if added then
    move('ZPOPMAX', board, reserve, redis.call('ZCARD', board) - cap)
  end
  if redis.call('ZREMRANGEBYRANK', board, cap, -1) + redis.call('ZREMRANGEBYRANK', reserve, MAX_RESERVE, -1) > 0 then
    redis.call('HSET', notes, 'dropped', 1)
  end
end
return { before and 'old' or 'new', text, redis.call('ZRANK', board, member) or -1 }
