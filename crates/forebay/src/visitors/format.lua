-- What both scripts start with. A later format marks itself in KEYS[1], the set of days.
if redis.call('SISMEMBER', KEYS[1], 'format') == 1 then
  return redis.error_reply('ERR the visitor counts have a format later than 1: upgrade this node')
end
