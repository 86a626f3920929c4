-- What happens is appended here for the recorder, once one has set `journal_cap`. A position is a
-- byte offset. Each record ends with byte 30, and one script's are all in one segment.
local DECLARED = '\29' -- the record that says that declarations have changed
local function journal(heading, text, ending, has_more)
  if not journal_cap then return end
  if journal_records then
    local size = #journal_records
    journal_records[size + 1], journal_records[size + 2], journal_records[size + 3] = heading, text or '', ending or '\30'
    return
  end
  -- Whatever is wrong with the journal mustn't stop a delivery.
  local record = heading .. (text or '') .. (ending or '\30')
  local size = redis.pcall('APPEND', K.journal, record)
  -- A recorder's read leaves it empty, so this is once for each read.
  if size == #record then redis.pcall('SPUBLISH', C.journal, '') end
  if type(size) == 'number' and size > 1024 and not has_more and (size > 262144 or size * 4 > journal_cap + 0) then
    pcall(function()
      local start = call('HINCRBY', K.stats, 'journal_start', size) - size
      call('RENAME', K.journal, K.journal_segment .. string.format('%d', start))
      call('RPUSH', K.journal_segments, string.format('%d', start))
      local oldest = call('LINDEX', K.journal_segments, '0')
      while oldest + 0 < start and start + size - oldest > journal_cap + 0 do
        call('UNLINK', K.journal_segment .. call('LPOP', K.journal_segments))
        oldest = call('LINDEX', K.journal_segments, '0')
      end
    end)
  end
end
