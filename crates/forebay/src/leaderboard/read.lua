-- ARGV: 'count'; or 'page' and the first and last rank from 0; or 'around', a member, and how many places each way.
-- The last two return {rank from 0 of the first, members and stored scores}.
if ARGV[1] == 'count' then
  return redis.call('ZCARD', board)
end
local first, last = tonumber(ARGV[2]), ARGV[3]
if ARGV[1] == 'around' then
  local rank = redis.call('ZRANK', board, ARGV[2])
  if not rank then
    return { 0, {} }
  end
  first, last = math.max(0, rank - ARGV[3]), rank + ARGV[3]
end
return { first, redis.call('ZRANGE', board, first, last, 'WITHSCORES') }
