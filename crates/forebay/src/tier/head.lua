-- Returns the id of the log's last entry.
open()
return redis.call('XREVRANGE', LOG, '+', '-', 'COUNT', 1)[1][1]
