//! The diagnostic codes of settings in scenario and rule files.

crate::declare_codes! {
    /// A setting has a value of the wrong type or format, or outside its range. The message has the file, the line and
    /// the accepted values.
    pub INVALID_SETTING = "invalid_setting";
    /// A required setting is absent.
    pub MISSING_SETTING = "missing_setting";
    /// A key is not a setting of its section. The message lists the valid keys, and the closest one.
    pub UNKNOWN_SETTING = "unknown_setting";
    /// Settings that are valid alone contradict each other, as in a rule that could never trip.
    pub CONFLICTING_SETTINGS = "conflicting_settings";
}
