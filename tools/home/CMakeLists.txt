target_sources(xsync_commands PRIVATE compare.cc fstab.cc home_command.cc migration.cc)
