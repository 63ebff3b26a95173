from convo.coding._file_notes import with_file_notes as with_file_notes
