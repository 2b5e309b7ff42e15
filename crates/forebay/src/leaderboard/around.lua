#!lua flags=no-writes
-- Returns {rank from 0 of the first, members and stored scores} for those within ARGV[2] places of member ARGV[1].
local rank = redis.call('ZRANK', KEYS[1], ARGV[1])
if not rank then
  return { 0, {} }
end
local first = math.max(0, rank - ARGV[2])
return { first, redis.call('ZRANGE', KEYS[1], first, rank + ARGV[2], 'WITHSCORES') }
