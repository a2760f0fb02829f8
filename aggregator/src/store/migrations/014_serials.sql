-- So that a board can be found by the number on its label.
ALTER TABLE gpu_history ADD COLUMN IF NOT EXISTS serial String DEFAULT JSONExtractString(body, 'serial') AFTER pci;
