-- Rewarms a string, unless it exists again or has been rewarmed too often in a row.
-- KEYS: the key, and its tally: "rewarms:deadline", as of the last rewarm.
-- ARGV: the event's deadline ('' if it is not known), the most rewarms in a row, and, unless this
-- is only asking whether it may, the value, its TTL and the tally's TTL. Returns 1 if it may.

if redis.call('EXISTS', KEYS[1]) == 1 then return 0 end

local rewarms, deadline = string.match(redis.call('GET', KEYS[2]) or '', '^(%d+):(%d+)$')
-- A later deadline is the application's: it has written the key since, and the count starts anew.
if not rewarms or (ARGV[1] ~= '' and ARGV[1] - deadline > 1) then rewarms = 0 end
if tonumber(rewarms) >= tonumber(ARGV[2]) then return 0 end

if ARGV[3] then
  redis.call('SET', KEYS[1], ARGV[3], 'NX', 'PX', ARGV[4])
  local now = redis.call('TIME')
  local due = now[1] * 1000 + math.floor(now[2] / 1000) + ARGV[4]
  redis.call('SET', KEYS[2], string.format('%d:%.0f', rewarms + 1, due), 'PX', ARGV[5])
end
return 1
