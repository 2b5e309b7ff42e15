-- What every script of a board starts with. KEYS: the board, its reserve and its notes.
local board, reserve, notes = KEYS[1], KEYS[2], KEYS[3]
local format = redis.call('HGET', notes, 'format')
if format and format ~= '1' then
  return redis.error_reply('ERR the leaderboard has the format ' .. format .. ': upgrade this node')
end
