-- Merges a replica's offers into the fleet's hash, and answers with what the hash then holds.
-- All times are in milliseconds. docs/fleet.md describes the format.
--
-- KEYS:   the hash, whose name is also the channel for notices
-- ARGV:   when the call was sent, 1 to read every entry, then (field, stamp, time left) repeated
-- Answer: now, and (field, stamp, time left) for each entry

local LONGEST = { cool = 300000, park = 600000, open = 60000, drain = 1e12 }
local MAX_ENTRIES = 10000
local KEEP = 3600000
local RENEW_AFTER = 60000
local YEAR = 365 * 86400000

local key = KEYS[1]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
-- A call that sat in a frozen server's buffer must not start its waits afresh.
local sent = math.min(now, tonumber(ARGV[1]))
local reads_all = ARGV[2] == '1'

---@alias Entry { stamp: number, ends: number, expires: number }

---@param field string
---@return string?
local function kind_of(field)
  return #field <= 40 and field:match('^(%l+):[%x:]+$') or nil
end

---Gives nil for what has expired, or could not have been written here.
---@param field string
---@param value string|false
---@return Entry?
local function parse(field, value)
  local kind = kind_of(field)
  if not (LONGEST[kind] and value and #value <= 50) then return nil end
  local stamp, ends, expires = value:match('^(%d+) (%d+) (%d+)$')
  stamp, ends, expires = tonumber(stamp), tonumber(ends), tonumber(expires)
  if stamp and stamp <= (kind == 'cool' and 0 or now + YEAR) and ends <= now + LONGEST[kind]
      and now < expires and expires <= now + KEEP then
    return { stamp = stamp, ends = ends, expires = expires }
  end
end

---@param expires number
local function keep_key_until(expires)
  if redis.call('PTTL', key) < expires - now then redis.call('PEXPIRE', key, expires - now) end
end

---A stamped entry lasts for as long as replicas go on naming it, and any other until its end.
---@param field string
---@param entry Entry
local function write(field, entry)
  entry.expires = entry.stamp > 0 and now + KEEP or math.min(entry.ends, now + KEEP)
  redis.call('HSET', key, field, ('%.0f %.0f %.0f'):format(entry.stamp, entry.ends, entry.expires))
  keep_key_until(entry.expires)
end

---@param field string
---@param stamp number
---@param left number
---@return Entry?
local function offer(field, stamp, left)
  local kind, entry = kind_of(field), parse(field, redis.call('HGET', key, field))
  local ends = sent + left > now and sent + math.min(left, LONGEST[kind]) or 0
  local held = entry or { stamp = 0, ends = 0 }
  local has_room = entry or kind ~= 'cool' or redis.call('HLEN', key) < MAX_ENTRIES
  if has_room and (stamp > held.stamp or stamp == held.stamp and ends > math.max(held.ends, now)) then
    entry = { stamp = stamp, ends = ends }
    write(field, entry)
    redis.call('PUBLISH', key, field)
  elseif entry and entry.stamp > 0 and entry.expires < now + KEEP - RENEW_AFTER then
    write(field, entry)
  end
  return entry
end

local answer = {}

---@param field string
---@param entry Entry
local function tell(field, entry)
  answer[#answer + 1] = { field, entry.stamp, math.max(entry.ends - now, 0) }
end

if redis.call('TYPE', key).ok ~= 'hash' then redis.call('UNLINK', key) end
for i = 3, #ARGV, 3 do
  local entry = offer(ARGV[i], tonumber(ARGV[i + 1]), tonumber(ARGV[i + 2]))
  if entry and not reads_all then tell(ARGV[i], entry) end
end
if reads_all then
  local all, last = redis.call('HGETALL', key), now
  for i = 1, #all, 2 do
    local entry = parse(all[i], all[i + 1])
    if entry then
      tell(all[i], entry)
      last = math.max(last, entry.expires)
    else
      redis.call('HDEL', key, all[i])
    end
  end
  keep_key_until(last)
end
return { now, answer }
