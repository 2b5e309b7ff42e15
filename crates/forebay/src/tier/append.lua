-- Appends messages. ARGV: the kind and the body of each.
-- The body of 'epoch' and of 'clear' is an epoch of 8 bytes and a cache's name. 'clear' sets that epoch (R7);
-- 'epoch' sets it only if the cache has none, and logs the one that stands.
-- Any more KEYS are entries, which are deleted first (R4).
for i = 3, #KEYS do
  redis.call('DEL', KEYS[i])
end
for i = 1, #ARGV, 2 do
  local kind, body = ARGV[i], ARGV[i + 1]
  if kind == 'epoch' or kind == 'clear' then
    open()
    local cache = string.sub(body, 9)
    redis.call(kind == 'clear' and 'HSET' or 'HSETNX', STATE, 'epoch:' .. cache, string.sub(body, 1, 8))
    body = redis.call('HGET', STATE, 'epoch:' .. cache) .. cache
  end
  append(kind, body)
end
return 0
