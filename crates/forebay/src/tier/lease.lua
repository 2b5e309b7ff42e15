-- What the lease scripts share. The layout of an entry is in entry.rs; offsets here count from 1.
local LEASE_OFFSET = 26
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function token_of(entry)
  return entry and string.sub(entry, 27, 34)
end

local function is_awaited(entry)
  return string.byte(entry, 43) == 1
end

local function holds_answer(entry)
  return string.byte(entry, 2) ~= 0
end

local function is_stamped(entry, stamp)
  return #entry >= 43 and string.byte(entry) == 1 and string.sub(entry, 3, 10) == stamp
end

-- An entry that holds only a lease, which is a token and its end.
local function bare_lease(stamp, lease)
  return '\1\0' .. stamp .. string.rep('\0', 16) .. lease .. '\0'
end
